package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file has the references of the instructions that serve package nn. They store everything whole.

// of returns the array for one of the instruction's views, or the zero array for nil.
func (o operands) of(v *ir.View) array {
	for i := range o.instr.In {
		if v == &o.instr.In[i] {
			return o.in[i]
		}
	}
	for i := range o.instr.Out {
		if v == &o.instr.Out[i] {
			return o.out[i]
		}
	}
	return array{}
}

// row returns the elements along the last axis, at an index of the others.
func (a array) row(index ...int) []float64 {
	position := 0
	for axis, i := range index {
		position = position*a.shape[axis] + i
	}
	width := a.shape[len(index)]
	return a.elements[position*width:][:width]
}

func dot(x, y []float64) (sum float64) {
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}

func addScaled(to, x []float64, factor float64) {
	for i := range to {
		to[i] += factor * x[i]
	}
}

// measure returns the greatest of a row, or the most negative finite number, and the sum of exp(element - that).
func (o operands) measure(row []float64) (greatest, total float64) {
	greatest = max(slices.Max(row), choose(o.compute == ir.Float32, -math.MaxFloat32, -math.MaxFloat64))
	for _, x := range row {
		total += math.Exp(x - greatest)
	}
	return greatest, total
}

func (o operands) attention() error {
	op := o.op.(ir.Attention)
	views := op.Operands(o.instr)
	q, k, v, y, dy := o.of(views.Q), o.of(views.K), o.of(views.V), o.of(views.Y), o.of(views.DY)
	at, filled, query := 0, k.shape[2], -1
	if op.Appended > 0 {
		at = int(o.of(views.At).elements[0])
		filled = at + op.Appended
	}
	eachIndex(q.shape[:3], func(i []int) {
		query++
		batch, head := i[0], i[1]/(q.shape[1]/k.shape[1])
		scores := make([]float64, choose(op.Causal, min(at+i[2]+1, filled), filled))
		for j := range scores {
			scores[j] = op.Scale * dot(q.row(i...), k.row(batch, head, j))
			if op.Masked {
				scores[j] += o.of(views.Mask).row(i...)[j]
			}
		}
		statistics := o.of(views.Statistics).row(i...)
		if !op.Gradient {
			greatest, total := o.measure(scores)
			statistics[0], statistics[1] = greatest, choose(total == 0, 0, 1/total)
		}
		for j, score := range scores {
			weight, kept := math.Exp(score-statistics[0])*statistics[1], 1.0
			if op.Dropout > 0 {
				isKept := uniforms(o.of(views.Key).elements[0], op.Stream)(query*k.shape[2]+j) < 1-op.Dropout
				kept = choose(isKept, 1/(1-op.Dropout), 0)
			}
			if !op.Gradient {
				addScaled(y.row(i...), v.row(batch, head, j), weight*kept)
				continue
			}
			ofScore := weight * (kept*dot(dy.row(i...), v.row(batch, head, j)) - dot(dy.row(i...), y.row(i...)))
			addScaled(o.of(views.DQ).row(i...), k.row(batch, head, j), op.Scale*ofScore)
			addScaled(o.of(views.DK).row(batch, head, j), q.row(i...), op.Scale*ofScore)
			addScaled(o.of(views.DV).row(batch, head, j), dy.row(i...), weight*kept)
		}
	})
	return nil
}

func (o operands) copyAt() error {
	op, at := o.op.(ir.CopyAt), int(o.in[1].elements[0])
	cacheView, partView := op.Operands(o.instr)
	cache, part := o.of(cacheView), o.of(partView)
	if at < 0 || at+part.shape[2] > cache.shape[2] {
		return fmt.Errorf("position %d is outside the cache", at)
	}
	eachIndex(part.shape[:3], func(i []int) {
		inCache, inPart := cache.row(i[0], i[1], at+i[2]), part.row(i...)
		copy(choose(op.FromCache, inPart, inCache), choose(op.FromCache, inCache, inPart))
	})
	return nil
}

func (o operands) labels() error {
	classes := o.out[1].elements
	for i := range classes {
		classes[i] = float64(i)
	}
	for i, label := range o.in[0].elements {
		if label >= float64(len(classes)) {
			return fmt.Errorf("label %v is not one of %d classes", label, len(classes))
		}
		o.out[0].elements[i] = max(label, -1)
	}
	return nil
}

func (o operands) linearCrossEntropy() error {
	op := o.op.(ir.LinearCrossEntropy)
	views := op.Operands(o.instr)
	x, w, greatest, total := o.of(views.X), o.of(views.W), o.of(views.Greatest).elements, o.of(views.Total).elements
	for row, label := range o.of(views.Labels).elements {
		logits := make([]float64, w.shape[0])
		for class := range logits {
			logits[class] = dot(x.row(row), w.row(class))
		}
		if !op.IsGradient() {
			greatest[row], total[row] = o.measure(logits)
			o.of(views.Picked).elements[row] = choose(label < 0, 0, logits[max(int(label), 0)])
			continue
		}
		for class, logit := range logits {
			gradient := o.of(views.Weights).elements[row] * (math.Exp(logit-greatest[row])/total[row] - oneIf(float64(class) == label))
			if op.ToX {
				addScaled(o.of(views.DX).row(row), w.row(class), gradient)
			}
			if op.ToW {
				addScaled(o.of(views.DW).row(class), x.row(row), gradient)
			}
		}
	}
	return nil
}

func (o operands) depthwise() error {
	op := o.op.(ir.Depthwise)
	imagesView, filtersView, resultsView := op.Operands(o.instr)
	images, filters, results := o.of(imagesView), o.of(filtersView), o.of(resultsView)
	each := filters.shape[0] / images.shape[1]
	eachTap(op.Window, images, func(t tap) {
		for filter := t.channel * each; filter < (t.channel+1)*each; filter++ {
			convolveTap(op.To, t.pixel, filters.at(filter, t.depth%filters.shape[1]), results.at(t.image, filter, t.down, t.across))
		}
	})
	return nil
}
