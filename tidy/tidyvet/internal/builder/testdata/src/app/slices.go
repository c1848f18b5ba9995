package app

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

const width = 768

func attention(qkv *G.Node) {
	G.Slice(qkv, nil, G.S(0, width))
	G.Slice(qkv, nil, G.S(width, 2*width))        // want `the slice 768:1536 returns the slice 0:768 of line 11, since they lie a multiple of 256 apart: use nn.Split or nn.Narrow`
	G.Slice(qkv, nil, tensor.S(2*width, 3*width)) // want `1536:2304 returns the slice 0:768 of line 11`
}

func gates(x *G.Node, t, batch int) {
	hidden := 512 / 4
	last := G.S(3*hidden, 4*hidden, 1)
	G.Slice(x, G.S(t), G.S(0, batch), G.S(0, hidden))
	G.Slice(x, G.S(t), G.S(0, batch), G.S(hidden, 2*hidden))
	G.Slice(x, G.S(t), G.S(0, batch), G.S(2*hidden, 3*hidden)) // want `256:384 returns the slice 0:128`
	G.Slice(x, G.S(t), G.S(0, batch), last)                    // want `384:512 returns the slice 128:256`
}

func rows[T any](x, y *G.Node) {
	G.Slice(x, G.S(300))
	G.Slice(x, G.S(44, 45)) // want `44:45 returns the slice 300:301`
	G.Slice(y, G.S(0, 4), G.S(0, 3))
	G.Slice(y, G.S(256, 260), G.S(5, 9)) // want `256:260 returns the slice 0:4`
}

func distinct(x, y *G.Node, n int, list []tensor.Slice, bounds []int) {
	G.Slice(x, G.S(0, 256))
	G.Slice(x, G.S(0, 256))
	G.Slice(x, G.S(128, 384))
	G.Slice(x, G.S(0, 512))
	G.Slice(x, G.S(256, 512, 2))
	G.Slice(x, nil, G.S(256, 512))
	G.Slice(x, G.S(0, 4), G.S(0, 256))
	G.Slice(x, G.S(4, 8), G.S(256, 512))
	G.Slice(x, G.S(n), G.S(0, 256))
	G.Slice(x, G.S(n+1), G.S(256, 512))
	G.Slice(x, G.S(n, 512))
	G.Slice(x, G.S(1))
	G.Slice(x, G.S(257, 258, 1))
	G.Slice(x, G.S(256, bounds...))
	G.Slice(x, list...)
	G.Slice(x)
	G.Slice(y, G.S(256, 512))
	x = G.Must(G.Tanh(x))
	G.Slice(x, G.S(512, 768))
}

func eitherHalf(x *G.Node, half int) {
	switch half {
	case 0:
		G.Slice(x, G.S(0, 256))
	case 1:
		G.Slice(x, G.S(256, 512))
	}
}

func (m *model) loops(a, b, c, d, e, f *G.Node, heads, steps int) error {
	for i := range 4 {
		G.Slice(a, nil, G.S(i*256, (i+1)*256)) // want `256:512 returns the slice 0:256 of an earlier turn`
	}
	for start := 0; start <= 256; start += 64 {
		G.Slice(m.logits, G.S(start, start+64)) // want `256:320 returns the slice 0:64 of an earlier turn`
	}
	for t := 299; t >= 0; t-- {
		G.Slice(b, G.S(t)) // want `43:44 returns the slice 299:300`
	}
	var parts [3]*G.Node
	var err error
	for i := range parts {
		if parts[i], err = G.Slice(c, G.S(i*128, i*128+128)); err != nil { // want `256:384 returns the slice 0:128`
			return err
		}
	}
	for t := range steps {
		for i := range heads {
			G.Slice(d, G.S(t), G.S(i*512, (i+1)*512)) // want `512:1024 returns the slice 0:512`
		}
	}
	for t := range 300 {
		for i := range 2 {
			G.Slice(e, G.S(t), G.S(i)) // want `256:257 returns the slice 0:1`
		}
	}
	G.Slice(f, G.S(0, 128))
	for i := 1; i < 3; i++ {
		G.Slice(f, G.S(i*128, (i+1)*128)) // want `256:384 returns the slice 0:128 of line`
	}
	return nil
}

func (m *model) rightLoops(a, b, c, d, e, f, g, h *G.Node, xs G.Nodes, order []int, n int) {
	for t := range 256 {
		G.Slice(a, G.S(t))
	}
	for i := 0; i < 4; i++ {
		G.Slice(b, G.S(i*64, (i+1)*64))
	}
	for t := range n {
		G.Slice(c, G.S(t))
	}
	for i := range 1 {
		G.Slice(d, G.S(i*256, (i+1)*256))
	}
	for i := range 4 {
		if i == n {
			G.Slice(e, G.S(i*256, (i+1)*256))
		}
	}
	for i := range 4 {
		G.Slice(f, G.S(i), G.S(i*256, (i+1)*256))
		G.Slice(g, G.S(order[i]), G.S(i*256, (i+1)*256))
		G.Slice(xs[i], G.S(i*256, (i+1)*256))
		G.Slice(h, G.S(i*256, (i+1)*256))
		h = G.Must(G.Reshape(h, h.Shape()))
	}
	for i := range 4 {
		G.Slice(m.logits, G.S(i*256, (i+1)*256))
		m.deepen()
	}
	for i := range 4 {
		m.loss = G.Must(G.Tanh(m.loss))
		G.Slice(m.loss, G.S(i*256, (i+1)*256))
	}
}

func loopsThatEndEarly(a, b, c, d, e, f *G.Node, n int) {
	for t := 0; t < 1000 && t < n; t++ {
		G.Slice(a, G.S(t))
	}
	for t := range 1000 {
		if t >= n {
			break
		}
		G.Slice(b, G.S(t))
	}
	for t := 0; t < 1000; t++ {
		G.Slice(c, G.S(t))
		if t == 255 {
			break
		}
	}
	for t := 0; ; t++ {
		if t == 256 {
			break
		}
		G.Slice(d, G.S(t))
	}
	for t := 0; ; t++ {
		G.Slice(e, G.S(t)) // want `256:257 returns the slice 0:1`
		if t == 256 {
			break
		}
	}
	for t := range 300 {
		if n < 0 {
			panic(n)
		}
		G.Slice(f, G.S(t)) // want `256:257 returns the slice 0:1`
	}
}

// Package ssa gives this name to the array behind a variadic call.
func arrayNamedLikeArguments(x *G.Node) tensor.Slice {
	var varargs [2]tensor.Slice
	G.Slice(x, varargs[:]...)
	return varargs[0]
}
