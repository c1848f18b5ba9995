// Command embed prints a vector for each line of a file, or of standard input, with a pretrained
// BERT such as all-MiniLM-L6-v2. With -nearest, it prints the lines that are closest to a text.
//
//	go run ./examples/embed -model all-MiniLM-L6-v2 lines.txt > vectors.txt
//	go run ./examples/embed -model all-MiniLM-L6-v2 -nearest "a pet" lines.txt
//
// A vector is one line of numbers with spaces between. An empty line gets one too, so line n of the output is for line n of the input.
// It has been checked against transformers on files of the published layouts with random weights, and not on trained weights.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"sort"
	"strings"
	"time"
	"unicode/utf8"
)

const whereToGetOne = `-model must name the folder of a BERT in the layout of Hugging Face. To get one of 90 MB:

	pip install huggingface_hub
	hf download sentence-transformers/all-MiniLM-L6-v2 --local-dir all-MiniLM-L6-v2 \
		--include "*.json" --include vocab.txt --include model.safetensors

or save those files from https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2`

type options struct {
	folder  string
	nearest string
	top     int
	memory  int // in MiB
	files   []string
}

func main() {
	log.SetFlags(0)
	o := options{memory: 1024}
	flag.StringVar(&o.folder, "model", "", "the `folder` with config.json, vocab.txt and model.safetensors")
	flag.StringVar(&o.nearest, "nearest", "", "print the cosine, number and text of the lines closest to this `text`")
	flag.IntVar(&o.top, "top", 5, "how many lines -nearest prints")
	flag.Func("memory", "the most that the process may have resident, as a `size` in MiB or GiB (default 1GiB)", func(text string) (err error) {
		o.memory, err = parseMiB(text)
		return err
	})
	flag.Usage = func() {
		log.Print("usage: embed -model folder [flags] [file]")
		flag.PrintDefaults()
	}
	flag.Parse()
	o.files = flag.Args()
	if err := run(context.Background(), o, os.Stdin, os.Stdout, log.Default()); err != nil {
		log.Fatal("embed: ", err)
	}
}

func run(ctx context.Context, o options, in io.Reader, out io.Writer, progress *log.Logger) (err error) {
	switch info, err := os.Stat(o.folder); {
	case o.folder == "":
		return errors.New(whereToGetOne)
	case err != nil || !info.IsDir():
		return errors.Join(err, errors.New(whereToGetOne))
	case o.top < 1:
		return errors.New("-top must be at least 1")
	case !utf8.ValidString(o.nearest):
		return errors.New("the text of -nearest is not UTF-8")
	case len(o.files) > 1:
		return fmt.Errorf("want at most one file, after the flags, and got %q", o.files)
	case len(o.files) == 1:
		file, err := os.Open(o.files[0])
		if err != nil {
			return err
		}
		defer file.Close() //nolint:errcheck // it is only read
		in = file
	}
	e, err := openEmbedder(o.folder)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.weights.Close()) }()
	if err := e.fit(ctx, o.folder, int64(o.memory)*mib); err != nil {
		return err
	}
	if len(o.files) == 0 {
		progress.Print("reading lines from standard input")
	}
	if o.nearest != "" {
		return printNearest(ctx, e, o, in, out, progress)
	}
	return embedAll(ctx, e, in, progress, func(l *line) error {
		_, err := fmt.Fprintln(out, strings.Trim(fmt.Sprint(l.vector), "[]"))
		return err
	})
}

// embedAll calls each with every line of in and its vector, in order. It reports its progress every few seconds.
func embedAll(ctx context.Context, e *embedder, in io.Reader, progress *log.Logger, each func(*line) error) error {
	var read, embedded, cut int
	start, reported := time.Now(), time.Now()
	report := func(count int) {
		embedded += count
		if time.Since(reported) > 2*time.Second {
			progress.Printf("embedded %d of the %d lines read so far", embedded, read)
			reported = time.Now()
		}
	}
	err := readGroups(in, func(lines []*line) error {
		read += len(lines)
		for _, l := range lines {
			var isCut bool
			if l.ids, isCut = e.encode(l.text); isCut {
				cut++
			}
		}
		if err := e.embed(ctx, lines, report); err != nil {
			return err
		}
		for _, l := range lines {
			if err := each(l); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		progress.Printf("embedded %d lines in %.1f s, and cut %d of them to %d tokens", embedded, time.Since(start).Seconds(), cut, e.longest)
	}
	return err
}

// printNearest prints the lines whose vectors have the greatest cosine with that of o.nearest, the closest first.
func printNearest(ctx context.Context, e *embedder, o options, in io.Reader, out io.Writer, progress *log.Logger) error {
	query := new(line)
	query.ids, _ = e.encode(o.nearest)
	if err := e.embed(ctx, []*line{query}, func(int) {}); err != nil {
		return err
	}
	type match struct {
		cosine float64
		number int
		text   string
	}
	var best []match
	err := embedAll(ctx, e, in, progress, func(l *line) error {
		m := match{cosine(query.vector, l.vector), l.number, l.text}
		at := sort.Search(len(best), func(i int) bool { return best[i].cosine < m.cosine })
		best = slices.Insert(best, at, m)
		best = best[:min(len(best), o.top)]
		return nil
	})
	for i := 0; err == nil && i < len(best); i++ {
		_, err = fmt.Fprintf(out, "%.4f\t%d\t%s\n", best[i].cosine, best[i].number, best[i].text)
	}
	return err
}
