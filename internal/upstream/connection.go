package upstream

import (
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/connpool"
)

// SelectConnection returns what chooses the attempt's connection, or nil if Steering is off.
// previous is the selection to differ from, or nil.
func (p *Permit) SelectConnection(previous *connpool.Selection, isReplayable bool) *connpool.Selection {
	if p.policy.Steering {
		p.selection = p.circuit.host.connections.NewSelection(p.req, connpool.Options{
			Previous: previous, IsReplayable: isReplayable, IsProbe: p.ticket.IsProbe() && !p.policy.Shadow, IsLongPoll: p.policy.LongPoll,
		})
	}
	return p.selection
}

// IsEndpointFault reports whether the attempt's failure was attributed to one
// endpoint. It then counts against nothing else, and its retry is free.
func (p *Permit) IsEndpointFault() bool { return p.isEndpointFault }

func (p *Permit) recordWithConnection(r *classify.Result, number int) {
	report := p.selection.RecordResult(r)
	p.selection = nil
	for i := range report.Events {
		e := &report.Events[i]
		e.Context, e.Attempt = p.req.Context(), number
		p.circuit.Emit(e)
	}
	// A threshold that the user has set counts every failure, and a probe must have a result.
	p.isEndpointFault = report.IsEndpointFault && p.policy.Breaker.FailureThreshold == 0 && !p.ticket.IsProbe() && p.part == nil
}
