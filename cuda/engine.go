package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// engine is the tensor.Engine of every device tensor. It must not embed StdEng,
// whose methods would read device memory from the host.
//
// Package tensor prefers the second operand's engine unless the first's has a
// certain whole set of operations. So engine has them all, and those that have no
// kernel say so.
type engine struct{}

type (
	operand = tensor.Tensor
	option  = tensor.FuncOpt
)

func unsupported(op string) error {
	return fmt.Errorf("cuda: %s does not run on the device: Download the tensor first, or launch your own kernel on its Pointer", op)
}

func (engine) AllocAccessible() bool { return false }
func (engine) WorksWith(order tensor.DataOrder) bool {
	return order.IsRowMajor() && order.IsContiguous()
}
func (engine) Alloc(int64) (tensor.Memory, error) { return nil, unsupported("tensor.New") }
func (engine) Free(tensor.Memory, int64) error    { return unsupported("Engine.Free") }
func (engine) Memset(tensor.Memory, any) error    { return unsupported("Engine.Memset") }
func (engine) Memclr(tensor.Memory)               { panic(unsupported("Engine.Memclr")) }
func (engine) Memcpy(_, _ tensor.Memory) error    { return unsupported("Engine.Memcpy") }
func (engine) Accessible(tensor.Memory) (tensor.Memory, error) {
	return nil, unsupported("Engine.Accessible")
}

func (engine) Add(a, b operand, opts ...option) (operand, error) {
	return binaryOp(driver.Add, a, b, opts)
}

func (engine) AddScalar(t operand, s any, left bool, opts ...option) (operand, error) {
	return scalarOp(driver.Add, t, s, left, opts)
}

func (engine) Sub(a, b operand, opts ...option) (operand, error) {
	return binaryOp(driver.Sub, a, b, opts)
}

func (engine) SubScalar(t operand, s any, left bool, opts ...option) (operand, error) {
	return scalarOp(driver.Sub, t, s, left, opts)
}

func (engine) Mul(a, b operand, opts ...option) (operand, error) {
	return binaryOp(driver.Mul, a, b, opts)
}

func (engine) MulScalar(t operand, s any, left bool, opts ...option) (operand, error) {
	return scalarOp(driver.Mul, t, s, left, opts)
}

func (engine) Div(a, b operand, opts ...option) (operand, error) {
	return binaryOp(driver.Div, a, b, opts)
}

func (engine) DivScalar(t operand, s any, left bool, opts ...option) (operand, error) {
	return scalarOp(driver.Div, t, s, left, opts)
}

func (engine) Neg(t operand, opts ...option) (operand, error)  { return unaryOp(driver.Neg, t, opts) }
func (engine) Exp(t operand, opts ...option) (operand, error)  { return unaryOp(driver.Exp, t, opts) }
func (engine) Tanh(t operand, opts ...option) (operand, error) { return unaryOp(driver.Tanh, t, opts) }
func (engine) Sqrt(t operand, opts ...option) (operand, error) { return unaryOp(driver.Sqrt, t, opts) }

func refuse(op string) (operand, error) { return nil, unsupported(op) }

func (engine) Pow(_, _ operand, _ ...option) (operand, error)        { return refuse("Pow") }
func (engine) Mod(_, _ operand, _ ...option) (operand, error)        { return refuse("Mod") }
func (engine) Lt(_, _ operand, _ ...option) (operand, error)         { return refuse("Lt") }
func (engine) Lte(_, _ operand, _ ...option) (operand, error)        { return refuse("Lte") }
func (engine) Gt(_, _ operand, _ ...option) (operand, error)         { return refuse("Gt") }
func (engine) Gte(_, _ operand, _ ...option) (operand, error)        { return refuse("Gte") }
func (engine) ElEq(_, _ operand, _ ...option) (operand, error)       { return refuse("ElEq") }
func (engine) ElNe(_, _ operand, _ ...option) (operand, error)       { return refuse("ElNe") }
func (engine) MinBetween(_, _ operand, _ ...option) (operand, error) { return refuse("MinBetween") }
func (engine) MaxBetween(_, _ operand, _ ...option) (operand, error) { return refuse("MaxBetween") }
func (engine) Dot(_, _ operand, _ ...option) (operand, error)        { return refuse("Dot") }

func (engine) PowScalar(operand, any, bool, ...option) (operand, error) { return refuse("Pow") }
func (engine) ModScalar(operand, any, bool, ...option) (operand, error) { return refuse("Mod") }
func (engine) LtScalar(operand, any, bool, ...option) (operand, error)  { return refuse("Lt") }
func (engine) LteScalar(operand, any, bool, ...option) (operand, error) { return refuse("Lte") }
func (engine) GtScalar(operand, any, bool, ...option) (operand, error)  { return refuse("Gt") }
func (engine) GteScalar(operand, any, bool, ...option) (operand, error) { return refuse("Gte") }
func (engine) EqScalar(operand, any, bool, ...option) (operand, error)  { return refuse("ElEq") }
func (engine) NeScalar(operand, any, bool, ...option) (operand, error)  { return refuse("ElNe") }
func (engine) MinBetweenScalar(operand, any, bool, ...option) (operand, error) {
	return refuse("MinBetween")
}
func (engine) MaxBetweenScalar(operand, any, bool, ...option) (operand, error) {
	return refuse("MaxBetween")
}

func (engine) FMA(_, _, _ operand) (operand, error)             { return refuse("FMA") }
func (engine) FMAScalar(operand, any, operand) (operand, error) { return refuse("FMA") }
func (engine) MatMul(_, _, _ operand) error {
	return errors.New("cuda: to multiply device tensors, call cuda.MatMul")
}
func (engine) MatVecMul(_, _, _ operand) error { return unsupported("MatVecMul") }
func (engine) Outer(_, _, _ operand) error     { return unsupported("Outer") }

func (engine) SVD(operand, bool, bool) (_, _, _ operand, _ error) {
	return nil, nil, nil, unsupported("SVD")
}
