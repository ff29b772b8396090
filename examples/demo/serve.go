package main

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/statuspage"
)

// serveStatus shows the status page while every scenario runs repeatedly.
func serveStatus(addr string) error {
	const interval = 5 * time.Second
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	network, transport := newFuseboxNetwork()
	page := statuspage.New(transport, statuspage.Options{Controls: true})
	for _, s := range scenarios {
		go func() {
			for {
				s.runIn(network)
				time.Sleep(interval)
			}
		}()
	}
	fmt.Printf("The status page is at http://%s/ (Ctrl-C ends it).\n", listener.Addr())
	return (&http.Server{Handler: page, ReadHeaderTimeout: time.Minute}).Serve(listener)
}
