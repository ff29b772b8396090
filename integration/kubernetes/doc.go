// Package kubernetes tests fusebox beneath client-go.
package kubernetes
