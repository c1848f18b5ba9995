// Package nn builds the nodes of neural networks that Gorgonia lacks, gets wrong, or stores whole: attention, norms,
// losses, grouped convolutions, and arithmetic with NumPy's broadcasting.
//
// Its functions take and return *gorgonia.Node, so they mix with Gorgonia's own operations, and with gorgonia.Grad. Their
// nodes run only on the machine of graph.NewMachine, on the host or a GPU. Gorgonia's machines give an error for them.
//
// Each function means what PyTorch's function of the same purpose does, unless its comment differs, and a zero option is PyTorch's
// default. A negative axis counts from the end, and an axis of length 1 is never dropped. Floats are float32 or float64,
// and all those of one call have the same type. Integers are Int, Int32 or Int64. A wrong shape, type or option is an error of the call.
//
// Every call makes a new node: Gorgonia never merges two, as it does some of its own. On
// the host, the nodes always run as under graph.Fast, since they have no bits of Gorgonia's to keep.
package nn
