package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/inspect"
	"github.com/tensortidy/tensortidy/tidy/model"
)

const mostBodyBytes = 1 << 20

func newHandler(classify *model.Func, limit int64) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/debug/tidy/", inspect.Handler(nil))
	mux.HandleFunc("POST /predict", func(w http.ResponseWriter, r *http.Request) {
		rows, err := readRows(http.MaxBytesReader(w, r.Body, mostBodyBytes))
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
			http.Error(w, fmt.Sprintf("the body is over %d bytes: send fewer rows", mostBodyBytes), http.StatusRequestEntityTooLarge)
			return
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}

		// The answer is slices of a tensor, so it is encoded before the scope closes.
		body, err := tidy.Tidy(func(*tidy.Scope) ([]byte, error) {
			out, err := classify.Call(r.Context(), rows) // it stops if the client goes away
			if err != nil {
				return nil, err
			}
			probabilities := slices.Collect(slices.Chunk(out[0].Data().([]float32), classes))
			return json.Marshal(map[string][][]float32{"probabilities": probabilities})
		}, tidy.Name("request"), tidy.Limit(limit))

		switch {
		case errors.Is(err, tidy.ErrOutOfMemory):
			http.Error(w, fmt.Sprintf("%d rows are too many: %v", rows.Shape()[0], err), http.StatusRequestEntityTooLarge)
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		default:
			w.Header().Set("Content-Type", "application/json")
			if _, err := w.Write(append(body, '\n')); err != nil {
				log.Print("serve: ", err)
			}
		}
	})
	return mux
}

func readRows(body io.Reader) (tensor.Tensor, error) {
	const form = `want {"rows": [[0.1, 0.2, 0.3, 0.4], ...]}`
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	// Pointers, because a null would otherwise be read as 0.
	var request struct{ Rows [][]*float32 }
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &request); err != nil {
		return nil, fmt.Errorf("%s, in UTF-8: %w", form, err)
	}
	if len(request.Rows) == 0 {
		return nil, errors.New("there are no rows: " + form)
	}
	var numbers []float32
	for i, row := range request.Rows {
		if len(row) != features || slices.Contains(row, nil) {
			return nil, fmt.Errorf("row %d is not %d numbers", i, features)
		}
		for _, v := range row {
			numbers = append(numbers, *v)
		}
	}
	return tensor.New(tensor.WithShape(len(request.Rows), features), tensor.WithBacking(numbers)), nil
}
