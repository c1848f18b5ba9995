package app

import G "gorgonia.org/gorgonia"

var pool = G.AveragePool1D // want `builds a max-pool: use AveragePool2D`

func faulty(x *G.Node) {
	G.Unconcat(x, 1, 3)         // want `Unconcat returns one node for parts that lie a multiple of 256 apart: use nn.Split or nn.Narrow, .* or Reshape`
	G.AveragePool1D(x, 2, 0, 2) // want `builds a max-pool`
	G.LogSumExp(x, 1)           // want `inside the logarithm: write max \+ Log.* nn.CrossEntropy`
}

func waived(x *G.Node) {
	G.Unconcat(x, 1, 3) //tidyvet:ignore it has 96 columns
	//tidyvet:ignore only its shape is read
	G.Must(
		G.LogSumExp(x, 1))
	G.LogSumExp(x, 1) //tidyvet:ignore // want `inside the logarithm`

	G.Slice(x, G.S(0))
	G.Slice(x, G.S(256)) //tidyvet:ignore those rows are equal
}

type own struct{}

func (own) Unconcat() {}
func LogSumExp()      {}

func namesakes() {
	own{}.Unconcat()
	LogSumExp()
}
