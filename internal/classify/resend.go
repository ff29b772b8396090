package classify

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Resend is what a host lets us send again. It has the fields of the public type,
// so that one converts to the other. A nil *Resend allows nothing.
type Resend struct {
	Methods  []string
	Statuses []int
}

// Validate returns an error that starts with the name of the field.
func (r *Resend) Validate() error {
	if r == nil {
		return nil
	}
	for i, method := range r.Methods {
		name := strings.TrimSpace(method)
		if _, err := http.NewRequest(name, "", nil); err != nil || name == "" || name == "*" {
			return fmt.Errorf("Methods[%d] is %q: must be one HTTP method, such as PUT", i, method)
		}
	}
	for i, status := range r.Statuses {
		if status < 400 || status > 599 {
			return fmt.Errorf("Statuses[%d] is %d: must be an error status, from 400 to 599", i, status)
		}
	}
	return nil
}

// Clone returns a copy that shares nothing with r, with its methods in their usual form.
func (r *Resend) Clone() *Resend {
	if r == nil {
		return nil
	}
	clone := &Resend{Methods: slices.Clone(r.Methods), Statuses: slices.Clone(r.Statuses)}
	for i, method := range clone.Methods {
		clone.Methods[i] = strings.ToUpper(strings.TrimSpace(method))
	}
	return clone
}

func (r *Resend) allowsMethod(method string) bool { return r != nil && equalsAny(method, r.Methods...) }

func (r *Resend) allowsStatus(status int) bool {
	return r != nil && slices.Contains(r.Statuses, status)
}
