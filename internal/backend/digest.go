package backend

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"reflect"
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// digest identifies everything that an executable depends on. It is a SHA-256, so jobs with one digest can be taken to be equal.
type digest [sha256.Size]byte

// hashers recycles the state of digestOf, so that it allocates next to nothing.
var hashers = sync.Pool{New: func() any { return &hasher{Hash: sha256.New()} }}

type hasher struct {
	hash.Hash
	buffer []byte
}

// digestOf hashes an encoding that no two jobs share: a series of bytes and varints, in which each list begins with its length.
//
// The types that make up most of a program are encoded field by field, for speed, and a test
// fails if a field is missed. The others, which include every operation but Map, are read by reflection.
func digestOf(job Job, target ir.Capabilities) digest {
	h := hashers.Get().(*hasher)
	defer hashers.Put(h)
	h.Reset()
	b := appendReflected(h.buffer[:0], reflect.ValueOf(target))
	b = appendInt(append(b, bit(job.Fast), bit(job.Once), bit(job.Arena), bit(job.HostFallback)), job.Budget)
	b = appendInt(b, len(job.Values))
	for _, v := range job.Values {
		b = h.drain(appendInt(append(b, byte(v.Type.Class), v.Type.Size, bit(v.External), bit(v.Zeroed)), v.Len))
	}
	for _, ids := range [...][]ir.ID{job.Results, job.Resident, job.Download} {
		b = appendList(b, ids)
	}
	for _, instrs := range [...][]ir.Instr{job.Instrs, job.Commit} {
		b = appendInt(b, len(instrs))
		for i := range instrs {
			b = h.drain(appendInstr(b, &instrs[i]))
		}
	}
	h.Write(b)
	h.buffer = h.Sum(b[:0])
	return digest(h.buffer)
}

// drain hashes b and returns it empty, once it is long enough to be worth the call.
func (h *hasher) drain(b []byte) []byte {
	if len(b) < 1024 {
		return b
	}
	h.Write(b)
	return b[:0]
}

func appendInstr(b []byte, in *ir.Instr) []byte {
	b = appendInt(append(b, byte(in.Op.Kind()), byte(in.Compute.Class), in.Compute.Size, bit(in.Fast), bit(in.Recomputed)), in.Source)
	if op, ok := in.Op.(ir.Map); ok {
		b = op.AppendKey(b)
	} else {
		b = appendReflected(b, reflect.ValueOf(in.Op))
	}
	last := new(ir.View)
	for _, views := range [...][]ir.View{in.In, in.Out} {
		b = appendInt(b, len(views))
		for i := range views {
			v := &views[i]
			isLikeLast := slices.Equal(v.Shape, last.Shape) && slices.Equal(v.Strides, last.Strides) // as most are
			b = append(appendInt(appendInt(b, v.Value), v.Offset), bit(isLikeLast))
			if !isLikeLast {
				b, last = appendList(appendList(b, v.Shape), v.Strides), v
			}
		}
	}
	return b
}

// appendReflected encodes plain data. It panics at a pointer, a map or a function, which an operation must not hold.
func appendReflected(b []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			b = appendReflected(b, v.Field(i))
		}
		return b
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		b = appendInt(b, v.Len())
		for i := range v.Len() {
			b = appendReflected(b, v.Index(i))
		}
		return b
	case v.CanInt():
		return appendInt(b, v.Int())
	case v.CanUint():
		return appendInt(b, v.Uint())
	case v.CanFloat():
		return appendInt(b, math.Float64bits(v.Float()))
	}
	return append(b, bit(v.Bool()))
}

func appendList[T ~int | ~int32](b []byte, items []T) []byte {
	b = appendInt(b, len(items))
	for _, item := range items {
		b = appendInt(b, item)
	}
	return b
}

func appendInt[T ~int | ~int32 | int64 | uint64](b []byte, n T) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}
