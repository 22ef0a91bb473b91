// Package otelcache connects a cache to OpenTelemetry: [Observe] exports its
// statistics as metrics, and [NewTracer] puts spans round its loads and its
// calls to Redis.
//
// Neither adds any work to a local hit, and neither records a key, a tag or a value.
package otelcache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tiercache/tiercache/tiered"
)

const scopeName = "github.com/tiercache/tiercache/otelcache"

const (
	namespaceKey = attribute.Key("tiercache.namespace")
	cacheKey     = attribute.Key("tiercache.cache")
	tierKey      = attribute.Key("tiercache.tier")
)

// Observe reports node's statistics each time the provider collects, those of
// caches added later too. Unregister the result when the node is closed.
func Observe(node *tiered.Node, provider metric.MeterProvider) (metric.Registration, error) {
	if node == nil || provider == nil {
		return nil, errors.New("otelcache: Observe needs a node and a meter provider; the global one is otel.GetMeterProvider()")
	}
	meter := provider.Meter(scopeName)
	ofNode, nodeErr := instruments(meter, nodeSeries)
	ofCache, cacheErr := instruments(meter, cacheSeries)
	if err := errors.Join(nodeErr, cacheErr); err != nil {
		return nil, fmt.Errorf("otelcache: %w", err)
	}
	var all []metric.Observable
	for _, instrument := range slices.Concat(ofNode, ofCache) {
		all = append(all, instrument)
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := node.Stats()
		namespace := namespaceKey.String(stats.Namespace)
		report(o, nodeSeries, ofNode, stats, namespace)
		for name, cache := range stats.Caches {
			report(o, cacheSeries, ofCache, cache, namespace, cacheKey.String(name))
		}
		return nil
	}, all...)
}

// instruments returns the instrument of each series, in the same order.
func instruments[S any](meter metric.Meter, all []series[S]) ([]metric.Float64Observable, error) {
	made := make([]metric.Float64Observable, len(all))
	for i, s := range all {
		name, unit, description := "tiercache."+s.name, metric.WithUnit(s.unit), metric.WithDescription(s.description)
		var err error
		switch {
		case i > 0 && s.name == all[i-1].name:
			made[i] = made[i-1]
		case s.kind == counter:
			made[i], err = meter.Float64ObservableCounter(name, unit, description)
		default:
			made[i], err = meter.Float64ObservableGauge(name, unit, description)
		}
		if err != nil {
			return nil, err
		}
	}
	return made, nil
}

func report[S any](o metric.Observer, all []series[S], instruments []metric.Float64Observable, stats S, labels ...attribute.KeyValue) {
	for i, s := range all {
		o.ObserveFloat64(instruments[i], s.read(stats), metric.WithAttributes(labels...), metric.WithAttributes(s.labels...))
	}
}
