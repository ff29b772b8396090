// Package statuspage shows whoever is on call what is wrong with which host, and
// since when: as a page that refreshes itself, and as JSON. It needs only the
// standard library and loads nothing from elsewhere.
//
// The handler does no authentication, so mount it where only operators get to.
package statuspage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

// Options configures the page. The zero Options is read-only.
type Options struct {
	// Controls lets visitors force circuits open or closed, and reset them.
	// Those requests must be POSTs from the page's own origin, or not from a browser.
	Controls bool
	// Operator carries the controls out. Nil means the transport itself; pass a
	// fleet to reach every replica.
	Operator Operator
}

// Operator is the controls of a [fusebox.Transport].
type Operator interface {
	ForceOpen(host string, d time.Duration) error
	ForceClosed(host string, d time.Duration) error
	Reset(host string) error
}

// New returns a handler that answers at whatever path it is mounted. The query
// may hold q, to filter by host, route, partition or state, and format=json.
//
// The handler follows the transport's events from now on, so make it once.
func New(transport *fusebox.Transport, options Options) http.Handler {
	if options.Operator == nil {
		options.Operator = transport
	}
	h := &handler{Options: options, transport: transport, histories: newHistories()}
	transport.Subscribe(func(e fusebox.Event) {
		h.histories.add(&e)
		h.recent.add(&e)
	})
	return http.NewCrossOriginProtection().Handler(h)
}

type handler struct {
	Options
	transport *fusebox.Transport
	histories *histories
	recent    recent
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		h.writeView(w, r, http.StatusOK, reply{Form: blankForm})
	case r.Method == http.MethodPost && h.Controls:
		h.handlePost(w, r)
	default:
		allow := "GET, HEAD"
		if h.Controls {
			allow += ", POST"
		}
		w.Header().Set("Allow", allow)
		http.Error(w, "allowed here: "+allow, http.StatusMethodNotAllowed)
	}
}

// reply is what a request adds to the view.
type reply struct {
	Error string `json:"error,omitempty"`
	Done  string `json:"-"`
	Form  form   `json:"-"`
}

// handlePost answers a browser with the page, and a tool such as curl with a line of text.
func (h *handler) handlePost(w http.ResponseWriter, r *http.Request) {
	f, browser := readForm(r), strings.Contains(r.Header.Get("Accept"), "text/html")
	done, err := h.applyControl(f)
	switch {
	case err != nil && (browser || acceptsJSON(r)):
		h.writeView(w, r, http.StatusBadRequest, reply{Error: err.Error(), Form: f})
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case browser:
		h.writeView(w, r, http.StatusOK, reply{Done: done, Form: f})
	default:
		// Relative, since a prefix may have been stripped from the path.
		w.Header().Set("Location", "?"+r.URL.Query().Encode())
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(http.StatusSeeOther)
		_, _ = fmt.Fprintln(w, done)
	}
}

func acceptsJSON(r *http.Request) bool {
	return strings.EqualFold(r.URL.Query().Get("format"), "json") || strings.HasPrefix(r.Header.Get("Accept"), "application/json")
}

func (h *handler) writeView(w http.ResponseWriter, r *http.Request, code int, reply reply) {
	v := h.newView(r.URL.Query().Get("q"))
	v.reply = reply
	var body bytes.Buffer
	var err error
	if acceptsJSON(r) {
		w.Header().Set("Content-Type", "application/json")
		err = errors.Join(encodePolicies(v.Circuits), json.NewEncoder(&body).Encode(v))
	} else {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", securityPolicy)
		err = errors.Join(encodePolicies(v.Rows()), page.Execute(&body, v))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(code)
	_, _ = body.WriteTo(w)
}
