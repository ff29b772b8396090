module github.com/fusebox/fusebox/contrib/redis

go 1.27

// For work in this repository. Those who import the module get the version above.
replace github.com/fusebox/fusebox => ../..

require (
	github.com/redis/go-redis/v9 v9.24.1
	github.com/fusebox/fusebox v0.0.0-20270107211951-5a4d47a70c1c
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
