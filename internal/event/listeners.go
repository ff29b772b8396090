package event

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/panics"
)

// Listeners is a list that can change while events are delivered. The zero value is empty.
type Listeners struct {
	mu  sync.Mutex // orders the writers of all
	all atomic.Pointer[[]*func(Event)]
}

// Add adds a listener until remove is called.
func (l *Listeners) Add(listener func(Event)) (remove func()) {
	l.change(func(all []*func(Event)) []*func(Event) { return append(all, &listener) })
	return func() {
		l.change(func(all []*func(Event)) []*func(Event) {
			return slices.DeleteFunc(all, func(other *func(Event)) bool { return other == &listener })
		})
	}
}

func (l *Listeners) change(change func([]*func(Event)) []*func(Event)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := change(slices.Clone(l.list()))
	l.all.Store(&all)
}

func (l *Listeners) list() []*func(Event) {
	if all := l.all.Load(); all != nil {
		return *all
	}
	return nil
}

// HasAny reports whether there is a listener.
func (l *Listeners) HasAny() bool { return len(l.list()) > 0 }

// Notify passes e to each listener in turn.
func (l *Listeners) Notify(e *Event) {
	for _, listener := range l.list() {
		Notify(*listener, e)
	}
}

// Notify keeps a listener's panic from the call, which may have a write in flight.
func Notify[E any](listener func(E), e *E) {
	defer func() { panics.Log("an event listener", recover()) }()
	listener(*e)
}

type callListenerKey struct{}

// WithCallListener returns a context whose calls also deliver their events to listener.
func WithCallListener(ctx context.Context, listener func(Event)) context.Context {
	return context.WithValue(ctx, callListenerKey{}, listener)
}

// NotifyCallListener delivers e to the listener in its context, if there is one.
func NotifyCallListener(e *Event) {
	if listener, ok := e.Context.Value(callListenerKey{}).(func(Event)); ok {
		Notify(listener, e)
	}
}
