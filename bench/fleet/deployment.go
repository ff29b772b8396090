package main

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

type deployment struct {
	host       *host
	server     *exec.Cmd
	admin      *redis.Client
	transports []http.RoundTripper
	stop       func()
}

func newDeployment(newTransport transportFactory, h *host, n int) *deployment {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_ = listener.Close()
	ctx, cancel := context.WithCancel(context.Background())
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	fleet := &deployment{host: h, server: exec.CommandContext(ctx, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", os.TempDir())}
	must(0, fleet.server.Start())
	fleet.stop = func() { cancel(); _ = fleet.server.Wait() }
	connect := func() *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: listener.Addr().String(), ContextTimeoutEnabled: true})
		context.AfterFunc(ctx, func() { _ = client.Close() })
		return client
	}
	time.Sleep(500 * time.Millisecond)
	fleet.admin = connect()
	for range n {
		fleet.transports = append(fleet.transports, newTransport(ctx, h, connect()))
	}
	time.Sleep(500 * time.Millisecond)
	return fleet
}

type redisUsage struct{ scripts, commands, cpu float64 }

// getRedisLoad is zero once Redis is gone.
func (fleet *deployment) getRedisLoad() redisUsage {
	info := fleet.admin.Info(context.Background(), "all").Val()
	sum := func(pattern string) (sum float64) {
		for _, match := range regexp.MustCompile(pattern+`([\d.]+)`).FindAllStringSubmatch(info, -1) {
			sum += must(strconv.ParseFloat(match[1], 64))
		}
		return sum
	}
	return redisUsage{sum(`cmdstat_eval(?:sha)?:calls=`), sum(`total_commands_processed:`), sum(`used_cpu_(?:sys|user):`)}
}
