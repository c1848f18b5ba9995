package lower

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/internal/siblings"
)

// Delivered notes that an Accumulate has been carried out.
func (c *Graph) Delivered(d *Delivery) { c.NoteGradient(d.Node, d.Replaces) }

// GradientFor returns the gradient that an Accumulate is to write to, or nil for a new one.
func (c *Graph) GradientFor(d *Delivery) G.Value { return c.GradientToWrite(d.Node, d.Replaces) }

// NoteSeed hints if another machine that draws on the graph has had this one's seed.
func (c *Graph) NoteSeed() { c.UseSeed(*c.Seed) }

// IsLate reports whether n was made after every machine of its graph.
func IsLate(n *G.Node) bool { return siblings.IsNewerThanEveryMachine(n) }
