package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/fusebox/fusebox/bench/library"
)

// newDistributedGobreaker is gobreaker's DistributedCircuitBreaker, open for 1 s, inside
// cenkalti/backoff.
func newDistributedGobreaker(ctx context.Context, h *host, client *redis.Client) http.RoundTripper {
	settings := gobreaker.Settings{Name: "api", Timeout: time.Second}
	return library.Retrying(h, must(gobreaker.NewDistributedCircuitBreaker[*http.Response](store{ctx, client}, settings)), 0)
}

// store is the cheapest gobreaker.SharedDataStore: one command a method.
type store struct {
	ctx    context.Context
	client *redis.Client
}

func (s store) Lock(name string) error {
	return s.client.SetArgs(s.ctx, name, 1, redis.SetArgs{Mode: "NX", TTL: 8 * time.Second}).Err()
}

func (s store) Unlock(name string) error { return s.client.Del(s.ctx, name).Err() }

func (s store) GetData(name string) ([]byte, error) {
	data, err := s.client.Get(s.ctx, name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return data, err
}

func (s store) SetData(name string, data []byte) error {
	return s.client.Set(s.ctx, name, data, 0).Err()
}
