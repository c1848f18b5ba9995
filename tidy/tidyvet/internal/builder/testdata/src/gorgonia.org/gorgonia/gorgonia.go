// Package gorgonia stands in for the real one, which with its imports would be checked from source.
package gorgonia

import "gorgonia.org/tensor"

type (
	Node  struct{}
	Nodes []*Node
)

func (*Node) Shape() tensor.Shape { return nil }

func Must(n *Node, _ error) *Node                       { return n }
func S(int, ...int) tensor.Slice                        { return nil }
func Slice(*Node, ...tensor.Slice) (*Node, error)       { return nil, nil }
func Reshape(*Node, tensor.Shape) (*Node, error)        { return nil, nil }
func Tanh(*Node) (*Node, error)                         { return nil, nil }
func SoftMax(*Node, ...int) (*Node, error)              { return nil, nil }
func LogSoftMax(*Node, ...int) (*Node, error)           { return nil, nil }
func LogSumExp(*Node, int) (*Node, error)               { return nil, nil }
func Unconcat(*Node, int, int) (Nodes, error)           { return nil, nil }
func AveragePool1D(*Node, int, int, int) (*Node, error) { return nil, nil }

// The library's own calls draw no report.
func split(x *Node) (Nodes, error) { return Unconcat(x, 0, 2) }
