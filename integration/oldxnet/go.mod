module github.com/fusebox/fusebox/integration/oldxnet

go 1.27

require (
	github.com/fusebox/fusebox v0.0.0
	golang.org/x/net v0.51.0 // do not upgrade; see doc.go
)

require (
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	golang.org/x/text v0.34.0 // indirect
)

replace github.com/fusebox/fusebox => ../..
