package main

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/tidy"
)

func rows(n int) string { return `{"rows": [` + strings.Repeat("[1,2,3,4],", n-1) + "[1,2,3,4]]}" }

func TestServe(t *testing.T) {
	server := httptest.NewServer(newHandler(newClassifier(), 1<<20))
	defer server.Close()
	post := func(body string) (int, string) {
		response, err := http.Post(server.URL+"/predict", "application/json", strings.NewReader(body))
		if !assert.NoError(t, err) {
			return 0, ""
		}
		text, err := io.ReadAll(response.Body)
		assert.NoError(t, errors.Join(err, response.Body.Close()))
		return response.StatusCode, string(text)
	}

	var one struct{ Probabilities [][]float64 }
	_, text := post(rows(1))
	require.NoError(t, json.Unmarshal([]byte(text), &one), text)
	p := one.Probabilities[0]
	require.InDelta(t, 1, p[0]+p[1]+p[2], 1e-6)

	weights := tidy.Memory().Buffers // the first request has made them

	_, want := post(rows(5))
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 5 {
				_, got := post(rows(5))
				assert.Equal(t, want, got)
			}
		})
	}
	wg.Wait()

	for body, c := range map[string]struct {
		status int
		text   string
	}{
		"":                           {400, "want {"},
		rows(1) + "x":                {400, "want {"},
		`{"row": [[1,2,3,4]]}`:       {400, "no rows"},
		`{"rows": [[1,2,3]]}`:        {400, "row 0 is not 4 numbers"},
		`{"rows": [[1,2,3,null]]}`:   {400, "row 0 is not 4 numbers"},
		`{"rows": [[1,2,3,1e99]]}`:   {400, "float32"},
		"\uFEFF" + rows(1):           {200, "probabilities"},
		rows(600):                    {413, `600 rows are too many: model: Call`},
		rows(mostBodyBytes/10 + 100): {413, "the body is over"},
	} {
		status, text := post(body)
		require.Equal(t, c.status, status, text)
		require.Contains(t, text, c.text)
	}
	require.Equal(t, weights, tidy.Memory().Buffers)
}
