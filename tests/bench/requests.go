package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
)

type answer struct {
	status int
	header http.Header
	body   []byte
}

func get(client *http.Client, url string, header http.Header) (answer, error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return answer{}, err
	}
	maps.Copy(req.Header, header)
	resp, err := client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header, body}, err
}

func served(a answer, err error) error {
	if err == nil && a.status != http.StatusOK {
		return fmt.Errorf("got %d %s", a.status, a.body)
	}
	return err
}

func getJSON[T any](client *http.Client, url string, into *T) error {
	a, err := get(client, url, nil)
	if err := served(a, err); err != nil {
		return err
	}
	return json.Unmarshal(a.body, into)
}

// spread calls do for 0 to n-1, over as many goroutines as wrk has connections.
func spread(n int, do func(i int) error) error { return spreadOver(32, n, do) }

func spreadOver(workers, n int, do func(i int) error) error {
	errs := make([]error, workers)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w; i < n && errs[w] == nil; i += workers {
				errs[w] = do(i)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
