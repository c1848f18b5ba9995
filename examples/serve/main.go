// Command serve answers inference requests on loopback. All requests share one
// set of weights, and each has a scope and a memory limit of its own.
//
//	curl -d '{"rows": [[0.1, 0.2, 0.3, 0.4]]}' http://127.0.0.1:8080/predict
//	curl http://127.0.0.1:8080/debug/tidy/scopes
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	port := flag.Int("port", 8080, "the loopback port to listen on; 0 picks one")
	limit := flag.Int64("limit", 16, "the tensor memory that one request may use, in `MiB`")
	flag.Parse()
	if err := run(*port, *limit<<20); err != nil {
		log.Fatal("serve: ", err)
	}
}

func run(port int, limit int64) error {
	if limit < 1 {
		return errors.New("-limit must be at least 1")
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%v/predict\n", listener.Addr())
	server := &http.Server{Handler: newHandler(newClassifier(), limit), ReadTimeout: 10 * time.Second}
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-interrupted.Done():
		return server.Shutdown(context.Background())
	}
}
