package fusebox

import (
	"fmt"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/match"
)

// Update replaces [Config.Policy] and [Config.Hosts]. Each circuit keeps its
// state, and a call under way keeps its retry settings. If any setting is wrong,
// Update changes nothing and says which.
func (t *Transport) Update(policy Policy, hosts map[string]Policy) error {
	policies, err := newPolicies(policy, hosts)
	if err == nil {
		err = t.base.checkEndpoints(policies)
	}
	if err != nil {
		return err
	}
	t.hosts.Update(policies.compiled, func() { t.setPolicies(policies) })
	return nil
}

// ForceOpen rejects every call to host for d, at once and without probes. The
// host is written as a key of [Config.Hosts] is; it need not have been called
// yet, and all its partitions and routes are meant. Afterwards its circuits are
// closed. A call with a [Policy.WaitOut] that reaches beyond d waits instead.
func (t *Transport) ForceOpen(host string, d time.Duration) error { return t.force(host, true, d) }

// ForceClosed lets every call to host through for d, however many fail.
// See [Transport.ForceOpen] for the host.
func (t *Transport) ForceClosed(host string, d time.Duration) error { return t.force(host, false, d) }

func (t *Transport) force(host string, open bool, d time.Duration) error {
	hosts, err := match.Parse(host)
	if err == nil {
		err = check.That(d > 0, "duration", d, "must be positive")
	}
	if err != nil {
		return fmt.Errorf("fusebox: %w", err)
	}
	t.hosts.Force(hosts, open, d)
	return nil
}

// Reset ends any force on host, closes its circuits and discards all that was inferred
// about it, such as failures and limits. See [Transport.ForceOpen] for the host. "*" is every host.
func (t *Transport) Reset(host string) error {
	if strings.TrimSpace(host) == "*" {
		t.hosts.Reset(match.Everywhere)
		return nil
	}
	hosts, err := match.Parse(host)
	if err != nil {
		return fmt.Errorf("fusebox: %w", err)
	}
	t.hosts.Reset(hosts)
	return nil
}
