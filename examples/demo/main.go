// Demo injects seven faults into servers on loopback, and compares fusebox's defaults
// with a bare client on the same calls. With -serve it repeats them, and serves the status page.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	serve := flag.Bool("serve", false, "repeat the scenarios, and serve the status page")
	addr := flag.String("addr", "127.0.0.1:0", "listen address for -serve")
	flag.Parse()
	var err error
	if *serve {
		err = serveStatus(*addr)
	} else {
		err = printComparison(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}
