//go:build !unix

package archive

func dropPages([]byte) {}
