package cluster

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
)

// From RFC 1035, section 4.1, and RFC 3596.
const (
	headerSize      = 12
	typeA, typeAAAA = 1, 28
	classIN         = 1
	flagsAnswer     = 0x8580 // an authoritative response, with recursion
	serverFailure   = 2
	nameOfQuestion  = 0xc000 | headerSize
)

// Resolver answers any name with the cluster's addresses, in memory.
func (c *Cluster) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go c.serveDNS(server)
		return client, nil
	}}
}

func (c *Cluster) listAddresses() (ips []netip.Addr) {
	if c.options.Virtual {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	}
	for _, p := range c.Pods() {
		ips = append(ips, p.IP)
	}
	if c.options.Shuffled {
		rand.Shuffle(len(ips), func(i, j int) { ips[i], ips[j] = ips[j], ips[i] })
	}
	return ips
}

// serveDNS answers one query, framed as over TCP.
func (c *Cluster) serveDNS(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	nameSize := bytes.IndexByte(query[headerSize:], 0) + 1
	question := query[headerSize:][:nameSize+4]
	kind := binary.BigEndian.Uint16(question[nameSize:])

	flags, ips := uint16(flagsAnswer), c.listAddresses()
	if c.DNSDown.Load() {
		flags, ips = flags|serverFailure, nil
	}
	var records []byte
	var count uint16
	for _, ip := range ips {
		if kind == typeA && ip.Is4() || kind == typeAAAA && ip.Is6() {
			const ttlHigh, ttlLow = 0, 0
			records = appendUint16s(records, nameOfQuestion, kind, classIN, ttlHigh, ttlLow, uint16(ip.BitLen()/8))
			records, count = append(records, ip.AsSlice()...), count+1
		}
	}
	answer := appendUint16s(nil, uint16(headerSize+len(question)+len(records)), binary.BigEndian.Uint16(query), flags, 1, count, 0, 0)
	_, _ = conn.Write(append(append(answer, question...), records...))
}

func appendUint16s(b []byte, values ...uint16) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint16(b, v)
	}
	return b
}
