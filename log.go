package fusebox

import (
	"log/slog"

	"github.com/fusebox/fusebox/breaker"
)

// logTo returns a listener that writes to logger, or nil without one.
func logTo(logger *slog.Logger) func(Event) {
	if logger == nil {
		return nil
	}
	return func(e Event) {
		if level := e.level(); logger.Enabled(e.Context, level) {
			logger.LogAttrs(e.Context, level, e.message(), e.attrs()...)
		}
	}
}

// level keeps the probes of a long outage at Debug, so that it makes two lines.
func (e *Event) level() slog.Level {
	switch {
	case e.Kind == EventPartOpened, e.Kind == EventOverloadStart:
		return slog.LevelWarn
	case e.Kind == EventPartClosed, e.Kind == EventThrottled, e.Kind == EventOverloadEnd:
		return slog.LevelInfo
	case e.Kind != EventTransition:
		return slog.LevelDebug
	case e.To == breaker.Closed:
		return slog.LevelInfo
	case e.Cause != breaker.CauseProbe:
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

func (e *Event) message() string {
	if e.Kind == EventTransition {
		return "fusebox: circuit " + e.To.String()
	}
	return "fusebox: " + e.Kind.String()
}

func (e *Event) attrs() []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 6), slog.String("host", e.Host))
	add := func(present bool, attr slog.Attr) {
		if present {
			attrs = append(attrs, attr)
		}
	}
	add(e.Partition != "", slog.String("partition", e.Partition))
	add(e.Route != "", slog.String("route", e.Route))
	add(e.Part != "", slog.String("part", string(e.Part)))
	add(e.Kind == EventTransition, slog.String("from", e.From.String()))
	add(e.Cause != "", slog.String("cause", string(e.Cause)))
	add(e.Attempt != 0, slog.Int("attempt", e.Attempt))
	add(e.StatusCode != 0, slog.Int("status", e.StatusCode))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.WaitDuration != 0, slog.Duration("wait_duration", e.WaitDuration))
	add(e.Reason != "", slog.String("reason", string(e.Reason)))
	add(e.Origin != "", slog.String("origin", e.Origin))
	add(e.Address != "", slog.String("address", e.Address))
	add(e.Baseline != 0, slog.Duration("baseline", e.Baseline))
	add(e.FailureRate != 0, slog.Float64("failure_rate", e.FailureRate))
	if o := e.Overload; o != nil {
		add(o.Max != 0, slog.Int("max_in_flight", o.Max))
		add(o.Max != 0, slog.Duration("latency", o.Latency))
		add(o.PerSecond != 0, slog.Float64("per_second", o.PerSecond))
		add(o.PerSecond != 0, slog.Float64("failure_rate", o.FailureRate))
	}
	add(e.Shadow, slog.Bool("shadow", true))
	return attrs
}
