package x402

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	// A payment that does not end in an admission counts against its ticket and
	// its caller, so that invalid ones cannot flood the facilitator.
	ticketFailuresPerMinute = 5
	callerFailuresPerMinute = 30

	// recoveryWindow is how long a payment whose outcome was unknown can be
	// sent again.
	recoveryWindow = time.Hour

	// timeToReturn is what a client needs to come back after a 503.
	timeToReturn = 2 * time.Second

	// settlementPatience is how long a settlement is followed, whether or not
	// its request still waits.
	settlementPatience = 2 * time.Minute
)

var ledgerRoot = limiter.NewKey("x402")

// A ledger keeps what is known of one payment in the limiter's store, where all
// nodes see it. Each fact is a bucket with a count of one.
type ledger struct {
	ctx   context.Context // outlives the request
	store limiter.Store

	sent    limiter.Charge // the facilitator was asked to settle it
	settled limiter.Charge
	served  limiter.Charge // a request was admitted on it
}

func (o *offered) ledger(ctx context.Context, store limiter.Store, req *limiter.Request) *ledger {
	fact := func(key limiter.Key, lasts time.Duration) limiter.Charge {
		return limiter.Charge{Bucket: key, Cost: 1, Rate: limiter.Rate{Count: 1, Window: lasts}}
	}
	// The first two facts admit a request, so they must never outlast the
	// third: neither in time, nor across a loss of state.
	proof := ledgerRoot.With(strconv.FormatUint(req.Ticket.ID.Epoch, 10) + " " + o.fingerprint())
	return &ledger{
		ctx: context.WithoutCancel(ctx), store: store,
		sent:    fact(proof.With("sent"), recoveryWindow),
		settled: fact(proof.With("settled"), recoveryWindow),
		served:  fact(ledgerRoot.With(o.id()), 2*recoveryWindow),
	}
}

func (l *ledger) ask(req *limiter.Request) (limiter.Decision, error) {
	req.Ticketless = true
	d, err := l.store.Decide(l.ctx, time.Now(), req)
	if err == nil && d.Degraded {
		err = payment.ErrUnavailable
	}
	return d, err
}

// charge returns how to take the charges back, or nil if they have no room.
func (l *ledger) charge(charges ...limiter.Charge) (undo func(), err error) {
	req := &limiter.Request{Charges: charges}
	d, err := l.ask(req)
	if err != nil || d.Outcome != limiter.Admitted {
		return nil, err
	}
	return func() { _ = l.store.Cancel(l.ctx, time.Now(), req, d) }, nil // else they expire
}

// Collect implements payment.Payment. It checks the ticket, has the payment
// verified, claims the capacity and the authorization, settles, and only then
// lets the admission stand.
func (o *offered) Collect(ctx context.Context, store limiter.Store, req *limiter.Request) (d limiter.Decision, header http.Header, err error) {
	l := o.ledger(ctx, store, req)
	req.Payment.Once = &l.served

	peek := *req
	peek.Peek = true
	if d, err = store.Decide(ctx, time.Now(), &peek); err != nil || d.Outcome != limiter.Admitted {
		return d, nil, err
	}
	if !d.Paid {
		req.Payment = nil
		d, err = store.Decide(ctx, time.Now(), req)
		return d, nil, err
	}

	known, err := l.ask(&limiter.Request{Charges: []limiter.Charge{l.sent, l.settled}, Peek: true})
	if err != nil {
		return limiter.Decision{}, nil, err
	}
	sent, settled := known.Violated.Has(0), known.Violated.Has(1)

	perMinute := func(key limiter.Key, count int64) limiter.Charge {
		return limiter.Charge{Bucket: key, Cost: 1, Rate: limiter.Rate{Count: count, Window: time.Minute}}
	}
	forgive, err := l.charge(
		perMinute(ledgerRoot.With("ticket "+o.sale.Ticket.ID), ticketFailuresPerMinute),
		perMinute(ledgerRoot.With("caller "+string(req.Caller[:])), callerFailuresPerMinute))
	if err != nil {
		return limiter.Decision{}, nil, err
	} else if forgive == nil {
		return limiter.Decision{}, nil, payment.Invalid("Too many payments have failed. Wait a minute, or use the free ticket.")
	}
	defer func() {
		if _, refused := errors.AsType[*ticket.Rejection](err); !refused && ctx.Err() == nil { // hanging up is no excuse
			forgive()
		}
	}()

	// A payment that was sent may have settled, and would then fail to verify.
	if !sent && !settled {
		if err := o.verify(ctx, o.deadline(req.Ticket, req.Ticket.NotBefore)); err != nil {
			return limiter.Decision{}, nil, err
		}
	}
	if d, err = store.Decide(ctx, time.Now(), req); err != nil || !d.Paid {
		return d, nil, err
	}

	s := settlement{Success: true}
	if !settled {
		s, err = o.settle(ctx, o.deadline(req.Ticket, req.Ticket.NotAfter.Add(-timeToReturn)), l, sent)
	}
	if err == nil {
		s.Network, s.Payer = o.payload.Accepted.Network, o.payload.Payload.Authorization.From
		text, _ := json.Marshal(s)
		header = http.Header{HeaderResponse: {base64.StdEncoding.EncodeToString(text)}}
		if s.Success {
			payment.Confirm(ctx, store, req, d)
			return d, header, nil
		}
		err = payment.Invalid("The payment did not settle: " + s.ErrorReason + ".")
	}
	return limiter.Decision{}, header, errors.Join(err, store.Cancel(l.ctx, time.Now(), req, d))
}

// deadline returns how long to wait for the facilitator. The holder of a reserved
// ticket waits no longer than until latest, so that it can still take its free turn.
func (o *offered) deadline(t *limiter.Ticket, latest time.Time) time.Time {
	deadline := time.Now().Add(o.rail.config.Timeout)
	if latest.Before(t.NotBefore) {
		latest = t.NotBefore
	}
	if t.ID.Reserved && latest.Before(deadline) {
		return latest
	}
	return deadline
}

func (o *offered) verify(ctx context.Context, deadline time.Time) error {
	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	reason, err := o.rail.facilitator.verify(waiting, &o.payload)
	switch {
	case ctx.Err() != nil:
		return payment.ErrUnavailable
	case err != nil:
		o.rail.outageLog.Do(func() { o.rail.config.Logger.Error("the facilitator cannot verify payments", "error", err.Error()) })
		return payment.ErrUnavailable
	case reason != "":
		return payment.Invalid("The payment is invalid: " + reason + ".")
	}
	return nil
}

// settle waits a while for the payment to settle. If the request gives up, the
// settlement goes on and leaves its outcome in the ledger for a retry to find.
func (o *offered) settle(ctx context.Context, deadline time.Time, l *ledger, sentBefore bool) (settlement, error) {
	outcome := o.rail.settling.DoChan(o.fingerprint(), func() (any, error) { return o.follow(l, sentBefore) })
	select {
	case result := <-outcome:
		return result.Val.(settlement), result.Err
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return settlement{}, payment.ErrUnavailable
}

// follow sends the payment for settlement, and logs and records what comes of it.
func (o *offered) follow(l *ledger, sentBefore bool) (settlement, error) {
	if _, err := l.charge(l.sent); err != nil {
		return settlement{}, err
	}
	ctx, cancel := context.WithTimeout(l.ctx, settlementPatience)
	defer cancel()
	s, err := o.rail.facilitator.settle(ctx, &o.payload)

	auth := &o.payload.Payload.Authorization
	log := o.rail.config.Logger.With("transaction", s.Transaction, "network", o.payload.Accepted.Network, "payer", auth.From,
		"nonce", auth.Nonce, "amount", o.sale.Price.Amount.String(), "asset", o.sale.Price.Asset, "class", o.sale.Class, "ticket", o.sale.Ticket.ID)
	failure, _ := errors.AsType[*net.OpError](err)
	unreached := failure != nil && failure.Op == "dial" && s.Transaction == ""
	switch {
	case unreached:
		o.rail.outageLog.Do(func() { log.Error("the facilitator cannot settle payments", "error", err.Error()) })
	case err != nil:
		log.Error("the outcome of a settlement is unknown", "error", err.Error())
	case s.Success:
		log.Info("payment settled")
	case sentBefore && s.nonceUsed():
		s.Success, s.ErrorReason = true, ""
		log.Warn("payment settled by an earlier attempt, whose answer was lost")
	default:
		log.Info("payment did not settle", "reason", s.ErrorReason)
	}

	if err == nil && s.Success {
		_, _ = l.charge(l.settled) // without it, a retry asks the facilitator again
	} else if err == nil || unreached && !sentBefore {
		_ = l.store.Reset(l.ctx, time.Now(), l.sent) // a used nonce is no proof of payment now
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", payment.ErrUnavailable, err)
	}
	return s, err
}
