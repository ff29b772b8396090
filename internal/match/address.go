package match

import (
	"errors"
	"fmt"
)

// ParseEndpoints checks the Endpoints of the hosts in home.
func ParseEndpoints(endpoints []string, home Pattern) ([]string, error) {
	if len(endpoints) > 0 && home.wildcard {
		return nil, errors.New("Endpoints is allowed only under a key of Hosts that names one host, " +
			"since it would send the requests of every other to these addresses")
	}
	addresses, err := ParseAddresses(endpoints)
	if err != nil {
		return nil, fmt.Errorf("Endpoints%w", err)
	}
	return addresses, nil
}

// ParseAddresses returns "host:port" addresses in canonical form, or nil for an empty list.
// Its errors start with the index, such as "[2]: ".
func ParseAddresses(texts []string) (addresses []string, err error) {
	for i, text := range texts {
		p, err := Parse(text)
		address, ok := p.Key()
		if err == nil && !ok {
			err = fmt.Errorf(`address %q must be "host:port"`, text)
		}
		if err != nil {
			return nil, fmt.Errorf("[%d]: %w", i, err)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}
