package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/offload"
)

// Settings are a machine's options. Package graph documents each.
type Settings struct {
	BindDuals bool
	Duals     G.Nodes // the arguments of BindDualValues
	InPlace   bool

	Backprop bool
	Cost     *G.Node
	Wrt      G.Nodes // the nodes that Backprop differentiates with respect to; none means every variable

	Outputs            G.Nodes
	Eval, Trace, Fast  bool
	WatchNaN, WatchInf bool
	Seed               *uint64
	Budget             int64       // zero for none
	GPU                offload.GPU // nil for the host
	HasDevice          bool        // an option has set GPU

	// Slots, unless it is nil, makes the graph a function: see function.go.
	Slots map[*G.Node]Slot
}

// Option is the contents of a graph.Option, which embeds it. It exports nothing through that.
type Option struct {
	apply func(*Settings)
	err   error
}

// NewOption returns an option that changes the settings, unless it has an error.
func NewOption(apply func(*Settings), err error) Option { return Option{apply, err} }

func (o Option) contents() Option { return o }

// SettingsOf applies options in order, and stops at the first that has an error.
func SettingsOf[O interface{ contents() Option }](options []O) (s Settings, err error) {
	for _, option := range options {
		o := option.contents()
		if o.err != nil {
			return s, o.err
		}
		if o.apply != nil {
			o.apply(&s)
		}
	}
	return s, nil
}
