// Package pods compares the libraries on a service of four pods, of which one or all
// fail. It uses real sockets and real time, and each library's own default base.
//
//	go -C bench test ./pods -v -compare
package pods
