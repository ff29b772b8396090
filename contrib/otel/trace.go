package fuseotel

import (
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/contrib/internal/metrics"
)

// addToSpan omits the events of a call that succeeded at once.
func addToSpan(e *fusebox.Event) {
	span := trace.SpanFromContext(e.Context)
	isEnd := e.Kind == fusebox.EventAttempt || e.Kind == fusebox.EventCallEnd
	if !span.IsRecording() || isEnd && e.Attempt == 1 && e.Reason == "" && e.WaitDuration == 0 {
		return
	}
	attrs := circuit{metrics.Text(e.Host), metrics.Text(e.Route)}.attributes()
	add := func(present bool, attr attribute.KeyValue) {
		if present {
			attrs = append(attrs, attr)
		}
	}
	add(e.Partition != "", attribute.String("fusebox.partition", metrics.Text(e.Partition)))
	add(e.Part != "", attribute.String("fusebox.part", string(e.Part)))
	add(e.Attempt != 0, attribute.Int("fusebox.attempt", e.Attempt))
	add(e.StatusCode != 0, semconv.HTTPResponseStatusCode(e.StatusCode))
	add(e.Duration != 0, attribute.Float64("fusebox.duration", e.Duration.Seconds()))
	add(e.WaitDuration != 0, attribute.Float64("fusebox.wait_duration", e.WaitDuration.Seconds()))
	add(e.Reason != "", attribute.String("fusebox.reason", string(e.Reason)))
	add(e.Kind == fusebox.EventTransition, attribute.String("fusebox.state", e.To.String()))
	add(e.Cause != "", attribute.String("fusebox.cause", string(e.Cause)))
	add(e.Origin != "", attribute.String("fusebox.origin", e.Origin))
	add(e.Address != "", semconv.NetworkPeerAddress(e.Address))
	add(e.Shadow, attribute.Bool("fusebox.shadow", true))
	span.AddEvent("fusebox."+e.Kind.String(), trace.WithAttributes(attrs...))
}
