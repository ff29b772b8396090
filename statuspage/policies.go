package statuspage

import (
	"encoding/json"
	"reflect"

	"github.com/fusebox/fusebox"
)

// policyCache encodes policies as they would stand in a file. That is slow, and
// thousands of circuits share a handful, so it remembers the latest few.
type policyCache []encodedPolicy

type encodedPolicy struct {
	policy *fusebox.Policy
	text   json.RawMessage
}

const maxCachedPolicies = 8

func (cache *policyCache) encode(policy *fusebox.Policy) (json.RawMessage, error) {
	for _, f := range *cache {
		if reflect.DeepEqual(f.policy, policy) {
			return f.text, nil
		}
	}
	text, err := json.MarshalIndent(policy, "", "  ")
	*cache = append(policyCache{{policy, text}}, (*cache)[:min(len(*cache), maxCachedPolicies-1)]...)
	return text, err
}

func encodePolicies(circuits []*circuit) (err error) {
	var cache policyCache
	for _, c := range circuits {
		if c.Policy, err = cache.encode(c.policy); err != nil {
			return err
		}
	}
	return nil
}

// policyGroup is the circuits on the page that have one policy.
type policyGroup struct {
	Text       string
	First      name
	OtherCount int
}

// Policies returns each policy in force once.
func (v view) Policies() (groups []*policyGroup) {
	byText := map[string]*policyGroup{}
	for _, c := range v.Rows() {
		if g := byText[string(c.Policy)]; g != nil {
			g.OtherCount++
			continue
		}
		g := &policyGroup{Text: string(c.Policy), First: c.name}
		byText[g.Text], groups = g, append(groups, g)
	}
	return groups
}
