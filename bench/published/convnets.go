package published

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// ResNet is a residual network of basic blocks, such as ResNet-18, whose tensors have torchvision's names.
type ResNet struct {
	Widths  []int // the channels of each stage
	Depths  []int // the blocks of each stage
	Classes int
}

// Logits is a model.Build of the scores of the classes. Its input is images, of the shape (batch, 3, height, width).
func (c ResNet) Logits(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	h := relu(convNorm(g, "conv1", "bn1", in[0], filters{count: c.Widths[0], window: 7, stride: 2}))
	h = G.Must(G.MaxPool2D(h, tensor.Shape{3, 3}, []int{1, 1}, []int{2, 2}))
	for i, width := range c.Widths {
		for j := range c.Depths[i] {
			stride := 1
			if i > 0 && j == 0 {
				stride = 2
			}
			h = basicBlock(g, fmt.Sprintf("layer%d.%d.", i+1, j), h, width, stride)
		}
	}
	return classify(g, "fc", h, c.Classes)
}

func basicBlock(g *model.Graph, prefix string, x *G.Node, width, stride int) *G.Node {
	h := relu(convNorm(g, prefix+"conv1", prefix+"bn1", x, filters{count: width, window: 3, stride: stride}))
	h = convNorm(g, prefix+"conv2", prefix+"bn2", h, filters{count: width, window: 3})
	if stride != 1 || x.Shape()[1] != width {
		x = convNorm(g, prefix+"downsample.0", prefix+"downsample.1", x, filters{count: width, window: 1, stride: stride})
	}
	return relu(G.Must(nn.Add(h, x)))
}

// MobileNet is a MobileNetV2 whose tensors have torchvision's names.
type MobileNet struct {
	First, Last int // the channels before the stages and after them
	Stages      []struct{ Expansion, Width, Depth, Stride int }
	Classes     int
}

// Logits is a model.Build of the scores of the classes. Its input is images, of the shape (batch, 3, height, width).
func (c MobileNet) Logits(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	h := convNormReLU6(g, "features.0", in[0], filters{count: c.First, window: 3, stride: 2})
	block := 1
	for _, stage := range c.Stages {
		stride := stage.Stride
		for range stage.Depth {
			h = invertedResidual(g, fmt.Sprintf("features.%d.conv.", block), h, stage.Expansion, stage.Width, stride)
			stride = 1
			block++
		}
	}
	h = convNormReLU6(g, fmt.Sprint("features.", block), h, filters{count: c.Last, window: 1})
	return classify(g, "classifier.1", h, c.Classes)
}

func invertedResidual(g *model.Graph, prefix string, x *G.Node, expansion, width, stride int) *G.Node {
	wide := x.Shape()[1] * expansion
	h, layer := x, 0
	if expansion != 1 {
		h = convNormReLU6(g, prefix+"0", h, filters{count: wide, window: 1})
		layer++
	}
	h = convNormReLU6(g, fmt.Sprint(prefix, layer), h, filters{count: wide, window: 3, stride: stride, isDepthwise: true})
	h = convNorm(g, fmt.Sprint(prefix, layer+1), fmt.Sprint(prefix, layer+2), h, filters{count: width, window: 1})
	if stride == 1 && x.Shape()[1] == width {
		return G.Must(nn.Add(x, h))
	}
	return h
}

// filters describes a convolution with a square window, which is padded by half of that window. A stride of 0 means 1.
type filters struct {
	count, window, stride int
	isDepthwise           bool
}

// convNorm is a convolution with no bias, and then a batch norm.
func convNorm(g *model.Graph, conv, norm string, x *G.Node, f filters) *G.Node {
	channels := x.Shape()[1]
	options := nn.ConvOptions{Stride: [2]int{f.stride, f.stride}, Padding: [2]int{f.window / 2, f.window / 2}, Groups: 1}
	if f.isDepthwise {
		options.Groups = channels
	}
	h := G.Must(nn.Conv2d(x, g.Weight(conv+".weight", nil, f.count, channels/options.Groups, f.window, f.window), nil, options))
	scale, bias := g.Weight(norm+".weight", nil, f.count), g.Weight(norm+".bias", nil, f.count)
	mean, variance := g.State(norm+".running_mean", nil, f.count), g.State(norm+".running_var", nil, f.count)
	return G.Must(nn.BatchNorm(h, scale, bias, mean, variance, nn.NormOptions{}))
}

func convNormReLU6(g *model.Graph, name string, x *G.Node, f filters) *G.Node {
	return G.Must(nn.Clamp(convNorm(g, name+".0", name+".1", x, f), 0, 6))
}

func relu(x *G.Node) *G.Node { return G.Must(G.Rectify(x)) }

// classify is a linear layer on the mean of each channel.
func classify(g *model.Graph, name string, x *G.Node, classes int) (G.Nodes, error) {
	batch, channels, pixels := x.Shape()[0], x.Shape()[1], x.Shape()[2]*x.Shape()[3]
	means := reshaped(G.Must(G.Mean(reshaped(x, batch, channels, pixels), 2)), batch, channels)
	logits, err := nn.Linear(means, g.Weight(name+".weight", nil, classes, channels), g.Weight(name+".bias", nil, classes))
	return G.Nodes{logits}, err
}
