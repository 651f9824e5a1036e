// Package redis is a limiter.Store that processes share through Redis or Valkey.
//
// Each decision is one atomic script call, on the server's clock. All keys have
// one hash tag, so in a cluster they live on one shard.
package redis

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/caddyx429/caddy-x429/limiter"
)

const (
	// After this many failures in a row, requests stop waiting for the server.
	failuresUntilDown = 3

	probeInterval    = 250 * time.Millisecond
	maxProbeInterval = 8 * time.Second
	probeTimeout     = time.Second
)

// An Event is a change that an operator should hear of.
type Event int

// The events.
const (
	Up       Event = iota + 1
	Down           // comes with a cause
	MayEvict       // the server is set to evict keys when it is full
)

// A Client is the connection to one server or cluster, and this node's state
// about it. It outlives any one configuration.
type Client struct {
	url, prefix string
	report      func(Event, error)

	// conn is nil while the server is down, or has not been reached yet.
	conn atomic.Pointer[connection]

	latestTimeout atomic.Int64 // of the store opened last

	started time.Time
	offset  atomic.Int64     // the server's clock less the time since started; zero if unknown
	clock   func() time.Time // if set, it stands in for the server's

	local    *limiter.Memory
	leases   leases
	refusals refusals

	ctx     context.Context
	stop    context.CancelFunc
	opening sync.Once
	workers sync.WaitGroup
}

type connection struct {
	valkey.Client
	failures atomic.Int32 // in a row
	failed   chan error   // asks for it to be given up
}

// CheckURL returns an error, which never quotes it, unless NewClient can use rawURL.
func CheckURL(rawURL string) error {
	_, err := parseURL(rawURL)
	return err
}

func parseURL(rawURL string) (valkey.ClientOption, error) {
	option, err := valkey.ParseURL(rawURL)
	if err != nil {
		return option, errors.New("the Redis URL is invalid; write one like redis://user:password@host:6379/0, with rediss:// for TLS, and any special characters in the password percent-encoded")
	}
	u, _ := url.Parse(rawURL)
	option.Sentinel.Username, option.Sentinel.Password = u.Query().Get("sentinel_username"), u.Query().Get("sentinel_password")
	option.Sentinel.TLSConfig = option.TLSConfig
	if option.TLSConfig != nil && (u.Query().Has("master_set") || u.Query().Has("addr")) {
		option.TLSConfig.ServerName = "" // each server answers to its own name
	}
	if option.Dialer.Timeout == 0 {
		option.Dialer.Timeout = 2 * probeTimeout
	}
	option.Sentinel.Dialer = option.Dialer
	option.DisableCache, option.DisableRetry = true, true
	option.AlwaysPipelining = true // else a call that times out costs the connection
	option.PipelineMultiplex = -1  // one connection, which batches best
	return option, nil
}

// NewClient returns a client for a URL that has passed CheckURL. It does not
// connect before Open. report is called once for each change.
func NewClient(rawURL, prefix string, report func(Event, error)) *Client {
	c := &Client{
		url: rawURL, prefix: "{" + prefix + "}" + formatVersion + ":", report: report,
		started: time.Now(), local: limiter.NewMemory(time.Now(), limiter.DefaultMaxKeys),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Open starts connecting, and waits a moment for the first attempt. From then on
// the client looks after its connection by itself, and counts a server that takes
// longer than timeout as down.
func (c *Client) Open(timeout time.Duration) {
	c.latestTimeout.Store(int64(timeout))
	c.opening.Do(func() {
		tried := make(chan struct{})
		go c.maintain(sync.OnceFunc(func() { close(tried) })) // a dial cannot be interrupted, so Close does not wait for it
		c.workers.Go(func() { c.local.SweepUntil(c.ctx) })
		c.workers.Go(c.renewLeases)
		select {
		case <-tried:
		case <-time.After(probeTimeout):
		}
	})
}

// Close disconnects. Later calls fail as in an outage.
func (c *Client) Close() {
	c.stop()
	c.workers.Wait()
}

// maintain connects, waits for the connection to fail, and starts over. A new
// connection also finds the new master after a failover.
func (c *Client) maintain(tried func()) {
	for down, pause := false, probeInterval; c.ctx.Err() == nil; {
		conn, err := c.connect()
		if err == nil {
			c.conn.Store(conn)
			c.report(Up, nil)
			down = false
			tried()
			connected := time.Now()
			select {
			case err = <-conn.failed:
			case <-c.ctx.Done():
			}
			c.conn.Store(nil)
			go conn.Close() // it waits for calls under way

			// A server that keeps relapsing is tried less often.
			if pause = min(2*pause, maxProbeInterval); time.Since(connected) > maxProbeInterval {
				pause = probeInterval
			}
		}
		if !down && c.ctx.Err() == nil {
			c.report(Down, err)
		}
		down = true
		tried()
		select {
		case <-time.After(pause):
		case <-c.ctx.Done():
		}
	}
}

// connect returns a connection to a server that is fit for use.
func (c *Client) connect() (*connection, error) {
	option, err := parseURL(c.url)
	if err != nil {
		return nil, err
	}
	client, err := valkey.NewClient(option)
	if err != nil {
		return nil, err
	}
	conn := &connection{Client: client, failed: make(chan error, 1)}
	if err := c.probe(conn); err != nil {
		go conn.Close()
		return nil, err
	}
	return conn, nil
}

// probe checks that the script can run, write, and answer as fast as requests need.
func (c *Client) probe(conn *connection) error {
	ctx, cancel := context.WithTimeout(c.ctx, probeTimeout+3*c.timeout())
	defer cancel()
	info, err := conn.Do(ctx, conn.B().Info().Section("memory").Build()).ToString()
	if answer, ok := valkey.IsValkeyErr(err); ok && strings.HasPrefix(answer.Error(), "NOPERM") {
		return fmt.Errorf("x429 needs the INFO command, to notice restarts and failovers: %w", err)
	}

	c.offset.Store(0)
	charge := limiter.Charge{Bucket: limiter.NewKey("probe"), Cost: 1, Rate: limiter.Rate{Count: limiter.MaxCount, Window: time.Second}}
	var took time.Duration
	for i := 0; i < 2 && err == nil; i++ { // the first loads the script
		began := time.Now()
		_, err = c.exec(ctx, conn, &call{op: opDecide, req: &limiter.Request{Charges: []limiter.Charge{charge}, Ticketless: true}})
		took = time.Since(began)
	}
	switch {
	case err != nil:
		return err
	case took > c.timeout():
		return fmt.Errorf("the server took %v to answer, and the timeout is %v", took.Round(time.Millisecond), c.timeout())
	case !strings.Contains(info, "maxmemory_policy:noeviction") && !strings.Contains(info, "maxmemory:0\r"):
		c.report(MayEvict, nil)
	}
	return nil
}

func (c *Client) timeout() time.Duration { return time.Duration(c.latestTimeout.Load()) }

// run makes a call within the timeout. Any error is limiter.ErrUnreachable.
func (c *Client) run(ctx context.Context, timeout time.Duration, call *call) (answer, error) {
	conn := c.conn.Load()
	if conn == nil {
		return answer{}, limiter.ErrUnreachable
	}
	// If a client's hanging up ended the wait, nobody would learn what was charged.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	a, err := c.exec(ctx, conn, call)
	if err == nil && a.outcome == needOwner {
		call.owner = string(a.more)
		a, err = c.exec(ctx, conn, call)
	}
	if err == nil {
		conn.failures.Store(0)
		return a, nil
	}
	if conn.failures.Add(1) >= failuresUntilDown {
		select {
		case conn.failed <- err:
		default:
		}
	}
	return answer{}, fmt.Errorf("%w: %w", limiter.ErrUnreachable, err)
}

func (c *Client) exec(ctx context.Context, conn *connection, call *call) (answer, error) {
	var clock, deadline limiter.Instant
	sent := time.Since(c.started).Microseconds()
	if until, _ := ctx.Deadline(); c.clock != nil {
		clock = limiter.Instant(c.clock().UnixMicro())
	} else if offset := c.offset.Load(); offset != 0 && call.op == opDecide {
		deadline = limiter.Instant(offset + until.Sub(c.started).Microseconds())
	}
	keys, args := call.encode(c.prefix, clock, deadline)
	raw, err := script.Exec(ctx, conn.Client, keys, args).AsBytes()
	if err != nil {
		return answer{}, err
	}
	a, err := decodeAnswer(raw)
	if err != nil {
		return answer{}, err
	}
	c.offset.Store(int64(a.now) - (sent+time.Since(c.started).Microseconds())/2)
	if a.outcome == tooLate {
		return answer{}, errors.New("the server ran the script too late")
	}
	return a, nil
}
