package app

import G "gorgonia.org/gorgonia"

// fatal does not return, as log.Fatal does not.
func fatal(_ *G.Node, err error) {
	panic(err)
}

func both(x, y, z, w *G.Node, axis int, axes []int) {
	G.SoftMax(x)
	G.LogSoftMax(x) // want `this LogSoftMax returns the SoftMax of line 11, since both are of one node: give it Reshape.* nn.CrossEntropy`
	G.LogSoftMax(y, -1)
	G.SoftMax(y) // want `this SoftMax returns the LogSoftMax of line 13`
	G.SoftMax(z, axis)
	G.LogSoftMax(z, axis) // want `returns the SoftMax`
	G.SoftMax(w, axes...)
	G.LogSoftMax(w, axes...) // want `returns the SoftMax`
}

func oneIsOptional(x, y *G.Node, trains, shows bool) error {
	G.SoftMax(x)
	if trains {
		G.LogSoftMax(x) // want `returns the SoftMax`
	}
	if shows {
		if _, err := G.SoftMax(y); err != nil {
			return err
		}
	}
	G.LogSoftMax(y) // want `returns the SoftMax`
	return nil
}

func apart(x, y, z, w *G.Node) {
	G.SoftMax(x)
	G.SoftMax(x)
	G.LogSoftMax(G.Must(G.Reshape(x, x.Shape())))
	G.LogSoftMax(y)

	G.SoftMax(z)
	G.LogSoftMax(z, 1) // another hash, even for the same axis

	G.SoftMax(w)
	w = G.Must(G.Tanh(w))
	G.LogSoftMax(w)
}

func exclusive(x, y, z, w *G.Node, trains bool, mode string) (*G.Node, error) {
	if trains {
		G.LogSoftMax(x)
	} else {
		G.SoftMax(x)
	}
	if mode == "train" {
		G.LogSoftMax(y)
	}
	if mode == "serve" {
		G.SoftMax(y)
	}
	if mode == "show" {
		fatal(G.SoftMax(w))
	}
	G.LogSoftMax(w)
	if trains {
		return G.LogSoftMax(z)
	}
	return G.SoftMax(z)
}

func exclusiveByReturn(x *G.Node, serves bool) {
	if serves {
		G.SoftMax(x)
	}
	if serves {
		return
	}
	G.LogSoftMax(x)
}

func onOtherTurns(xs G.Nodes) {
	for i, x := range xs {
		if i == 0 {
			G.SoftMax(x)
			continue
		}
		G.LogSoftMax(x)
	}
}

type model struct {
	head         struct{ logits *G.Node }
	logits, loss *G.Node
}

func (m *model) deepen()             { m.logits = G.Must(G.Tanh(m.logits)) }
func deepen(m interface{ deepen() }) { m.deepen() }
func call(f func())                  { f() }

func must[T any](v T, _ error) T { return v }

func (m *model) fields() (err error) {
	if m.loss, err = G.SoftMax(m.logits); err != nil {
		return err
	}
	G.LogSoftMax(m.logits) // want `returns the SoftMax`
	must(G.SoftMax(m.head.logits))
	must(G.LogSoftMax(m.head.logits)) // want `returns the SoftMax`
	return nil
}

func fieldsThatChange(a, b, c, d, e, f *model, deep bool) {
	G.SoftMax(a.logits)
	G.LogSoftMax(a.loss)
	G.LogSoftMax(f.logits)
	if deep {
		a.logits = a.loss
	}
	G.LogSoftMax(a.logits)

	G.SoftMax(b.logits)
	b.deepen()
	G.LogSoftMax(b.logits)

	G.SoftMax(c.logits)
	*c = *f
	G.LogSoftMax(c.logits)

	G.SoftMax(d.logits)
	deepen(d)
	G.LogSoftMax(d.logits)

	G.SoftMax(e.logits)
	call(e.deepen)
	G.LogSoftMax(e.logits)
}

func captured(x, y *G.Node) func() {
	next := func() { y = G.Must(G.Tanh(y)) }
	G.SoftMax(y)
	next()
	G.LogSoftMax(y)
	return func() {
		G.SoftMax(x)
		G.LogSoftMax(x) // want `returns the SoftMax`
	}
}

var global *G.Node

func advance() { global = G.Must(G.Tanh(global)) }

var inAPackageVariable = func() {
	G.SoftMax(global)
	advance()
	G.LogSoftMax(global)
	G.SoftMax(global) // want `returns the LogSoftMax`
}

func withoutBody()

type stack struct{ top *model }

func readEarlier(m, kept *model, s *stack) {
	old := m.logits
	m.logits = m.loss
	G.SoftMax(m.logits)
	G.LogSoftMax(old)

	below := s.top
	s.top = m
	G.SoftMax(s.top.logits)
	G.LogSoftMax(below.logits)

	same := kept.logits
	G.SoftMax(kept.logits)
	G.LogSoftMax(same) // want `returns the SoftMax`
}
