package otelcache

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/tiered"
)

const (
	keysKey      = attribute.Key("tiercache.keys")
	errorTypeKey = attribute.Key("error.type")
)

// NewTracer returns a tracer for [tiered.NodeOptions]. Its spans are named
// "tiercache." and the [tiered.Operation]. A nil provider gives no tracer.
func NewTracer(provider trace.TracerProvider) tiered.Tracer {
	if provider == nil {
		return nil
	}
	return tracer{provider.Tracer(scopeName)}
}

type tracer struct{ otel trace.Tracer }

func (t tracer) Start(ctx context.Context, work tiered.Span) (context.Context, func(error)) {
	kind := trace.SpanKindClient
	if work.Operation == tiered.OperationLoad || work.Operation == tiered.OperationUpdate {
		kind = trace.SpanKindInternal
	}
	var attributes []attribute.KeyValue
	if work.Cache != "" {
		attributes = append(attributes, cacheKey.String(work.Cache))
	}
	if work.Keys > 0 {
		attributes = append(attributes, keysKey.Int(work.Keys))
	}
	ctx, span := t.otel.Start(ctx, "tiercache."+string(work.Operation), trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx, func(err error) {
		if err != nil {
			span.SetAttributes(errorTypeKey.String(errorType(err)))
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}

// errorType stands in for an error's text, which may quote a key.
func errorType(err error) string {
	var panicked *tiered.PanicError
	switch {
	case errors.As(err, &panicked):
		return "panic"
	case errors.Is(err, tiered.ErrDeferred):
		return "deferred"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, redisx.ErrTimeout):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, remote.ErrUnavailable):
		return "unavailable"
	default:
		return "_OTHER" // OpenTelemetry's name for it
	}
}
