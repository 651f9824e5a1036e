package gate

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The metrics outlive any one config, so that a reload resets none. Their labels
// come from the config alone, never from a client.
var (
	decisionsMetric = newCounter("decisions_total", "Requests decided, by limit and outcome.", "outcome")
	issuedMetric    = newCounter("tickets_issued_total", "New tickets, by the limit that refused longest.", "reserved")
	redeemedMetric  = newCounter("tickets_redeemed_total", "Admissions on a ticket or a reserved place.")
	rejectedMetric  = newCounter("tickets_rejected_total", "Tickets presented and turned down.", "reason")
	paymentsMetric  = newCounter("payments_total", "Payments sent, by the first limit that they skip.", "class", "rail", "outcome")
	fallbacksMetric = newCounter("key_fallbacks_total", "Requests whose key was empty, and that were counted by address.")
	errorsMetric    = newCounter("store_errors_total", "Calls that the store could not answer.")

	waitMetric  = newHistogram("wait_seconds", "The waits that new tickets state.", 0.1, 1, 5, 10, 30, 60, 300, 3600)
	holdMetric  = newHistogram("hold_seconds", "How long admitted requests were held inside the server, if at all.", 0.01, 0.1, 1, 5, 15, 60)
	storeMetric = newHistogram("store_duration_seconds", "The time that the store takes to decide.", 1e-5, 1e-4, 5e-4, 0.001, 0.005, 0.025, 0.1)

	keysDesc    = newDesc("keys", "Buckets in use.")
	waitingDesc = newDesc("places_waiting", "Reserved places that are neither claimed nor expired.")
	expiredDesc = newDesc("tickets_expired_total", "Reserved places that nobody claimed.")

	collectors = []prometheus.Collector{
		decisionsMetric, issuedMetric, redeemedMetric, rejectedMetric, paymentsMetric, fallbacksMetric, errorsMetric,
		waitMetric, holdMetric, storeMetric,
	}
)

const metricPrefix = "caddy_x429_"

func newCounter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, append([]string{"limit"}, labels...))
}

func newHistogram(name, help string, buckets ...float64) *prometheus.HistogramVec {
	return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: metricPrefix + name, Help: help, Buckets: buckets}, []string{"limit"})
}

func newDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, []string{"limit"}, nil)
}

// RegisterMetrics adds the metrics to a registry, unless they are there. At each
// scrape, running returns the gate of the running config.
func RegisterMetrics(registry prometheus.Registerer, running func() (*Gate, error)) error {
	for _, c := range append(slices.Clip(collectors), &activityCollector{running}) {
		err := registry.Register(c)
		if _, again := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !again {
			return err
		}
	}
	return nil
}

// ruleMetrics are the series of one limit that every request may touch.
type ruleMetrics struct {
	admitted, refused, fallbacks prometheus.Counter
	store                        prometheus.Observer
	decisions                    atomic.Uint32
}

func (r *rule) resolveMetrics() {
	admitted, refused := outcomeAdmitted, "refused"
	if r.charge.DryRun {
		admitted, refused = "dry_run_admitted", "dry_run_refused"
	}
	r.metrics = ruleMetrics{
		admitted:  decisionsMetric.WithLabelValues(r.name, admitted),
		refused:   decisionsMetric.WithLabelValues(r.name, refused),
		fallbacks: fallbacksMetric.WithLabelValues(r.name),
		store:     storeMetric.WithLabelValues(r.name),
	}
	errorsMetric.WithLabelValues(r.name) // so that the first error shows as an increase
}

// activityCollector asks the running config's store at each scrape.
type activityCollector struct{ running func() (*Gate, error) }

func (*activityCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- keysDesc
	descs <- waitingDesc
	descs <- expiredDesc
}

func (c *activityCollector) Collect(metrics chan<- prometheus.Metric) {
	gate, err := c.running()
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	activities, err := gate.survey(ctx)
	if err != nil {
		return // the other metrics matter most while the store is down
	}
	for i, r := range gate.layout.rules {
		metrics <- prometheus.MustNewConstMetric(keysDesc, prometheus.GaugeValue, float64(activities[i].Keys), r.name)
		metrics <- prometheus.MustNewConstMetric(waitingDesc, prometheus.GaugeValue, float64(activities[i].Waiting), r.name)
		metrics <- prometheus.MustNewConstMetric(expiredDesc, prometheus.CounterValue, float64(activities[i].Expired), r.name)
	}
}
