package fingerprint

import "slices"

// maxValues is the number of distinct values that a feature can show and still identify
// routes or tenants. A feature with more holds ids, and becomes a wildcard.
const maxValues = 3

// Matcher matches the requests that are like those added to it: each of their features
// has a value that an added request had. The zero Matcher matches none.
type Matcher [featureCount]valueSet

type valueSet struct {
	values     [maxValues]uint32
	isWildcard bool
}

func (s *valueSet) contains(value uint32) bool {
	return s.isWildcard || slices.Contains(s.values[:], value)
}

// Add widens the matcher to match f.
func (m *Matcher) Add(f *Fingerprint) {
	for i := range m {
		set := &m[i]
		if set.contains(f[i]) {
			continue
		}
		if free := slices.Index(set.values[:], 0); free >= 0 {
			set.values[free] = f[i]
		} else {
			set.isWildcard = true
		}
	}
}

// AddWildcards makes the matcher ignore the features of those kinds.
func (m *Matcher) AddWildcards(kinds Kinds) {
	for i := range m {
		if kindOfIndex(i)&kinds != 0 {
			m[i].isWildcard = true
		}
	}
}

// Matches reports whether f is like the added requests.
func (m *Matcher) Matches(f *Fingerprint) bool { return m.Mismatches(f) == 0 }

// Mismatches returns the kinds of feature in which f differs from the added requests.
func (m *Matcher) Mismatches(f *Fingerprint) (kinds Kinds) {
	for i := range m {
		if !m[i].contains(f[i]) {
			kinds |= kindOfIndex(i)
		}
	}
	return kinds
}

// Wildcards returns the kinds of feature of which the matcher ignores at least one.
func (m *Matcher) Wildcards() (kinds Kinds) {
	for i := range m {
		if m[i].isWildcard {
			kinds |= kindOfIndex(i)
		}
	}
	return kinds
}

// NewMatcher returns one that matches only f.
func NewMatcher(f *Fingerprint) (m Matcher) {
	m.Add(f)
	return m
}

// Generalize is Add for features that are known to be irrelevant: each one in which f differs
// from the added requests becomes a wildcard.
func (m *Matcher) Generalize(f *Fingerprint) {
	for i := range m {
		m[i].isWildcard = m[i].isWildcard || !m[i].contains(f[i])
	}
}

// Specificity returns the number of features that a request must have, and not just lack, to match.
func (m *Matcher) Specificity() (count int) {
	for i := range m {
		if !m[i].isWildcard && m[i].values[0] != absent && i != accessIndex {
			count++
		}
	}
	return count
}
