package x402

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

const (
	maxConnections = 64
	maxAnswerSize  = 1 << 20
)

// A facilitator is a client for the two calls of a facilitator's API.
type facilitator struct {
	base   *url.URL
	header http.Header
	client *http.Client
}

func newFacilitator(base *url.URL, header http.Header) facilitator {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections
	return facilitator{base, header, &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// A settlement is the protocol's SettleResponse.
type settlement struct {
	Success     bool   `json:"success"`
	ErrorReason string `json:"errorReason,omitempty"`
	Transaction string `json:"transaction"`
	Network     string `json:"network"`
	Payer       string `json:"payer,omitempty"`
}

// pending reports that the transfer was broadcast but is not confirmed.
func (s *settlement) pending() bool { return s.ErrorReason == "settlement_pending" }

// nonceUsed reports that the chain has seen the authorization before.
func (s *settlement) nonceUsed() bool { return strings.Contains(s.ErrorReason, "nonce_already_used") }

// verify returns why the payment is invalid, or "". An error means no verdict.
func (f facilitator) verify(ctx context.Context, p *payload) (reason string, err error) {
	var answer struct {
		IsValid       *bool  `json:"isValid"`
		InvalidReason string `json:"invalidReason"`
	}
	status, err := f.call(ctx, "verify", p, &answer)
	switch {
	case err != nil:
		return "", err
	case answer.IsValid != nil && *answer.IsValid && status == http.StatusOK:
		return "", nil
	case refuses(answer.InvalidReason):
		return tidyReason(answer.InvalidReason), nil
	case answer.IsValid != nil && answer.InvalidReason == "" && status == http.StatusOK:
		return tidyReason(""), nil
	}
	return "", fmt.Errorf("/verify gave no verdict: status %d, reason %.80q", status, answer.InvalidReason)
}

// settle carries out the transfer. An error means that its outcome is unknown.
func (f facilitator) settle(ctx context.Context, p *payload) (s settlement, err error) {
	status, err := f.call(ctx, "settle", p, &s)
	if err == nil && s.pending() {
		// Asked again, a facilitator waits for the same transaction.
		pending := s
		s = settlement{}
		if status, err = f.call(ctx, "settle", p, &s); s.Transaction == "" {
			s.Transaction = pending.Transaction
		}
		s.Success = s.Success || s.nonceUsed()
	}
	switch {
	case err != nil:
		return s, err
	case s.Success && (s.nonceUsed() || status == http.StatusOK):
		s.ErrorReason = ""
		return s, nil
	case !s.Success && !s.pending() && refuses(s.ErrorReason):
		s.ErrorReason = tidyReason(s.ErrorReason)
		return s, nil
	}
	return s, fmt.Errorf("/settle gave no outcome: status %d, reason %.80q", status, s.ErrorReason)
}

// refuses tells a verdict, which may come with any status, from a facilitator's
// own trouble.
func refuses(reason string) bool { return reason != "" && !strings.HasPrefix(reason, "unexpected_") }

var reasonSyntax = regexp.MustCompile(`^\w{1,100}$`)

// tidyReason keeps all but a plain code from reaching clients.
func tidyReason(reason string) string {
	if !reasonSyntax.MatchString(reason) {
		return "unspecified"
	}
	return reason
}

func (f facilitator) call(ctx context.Context, path string, p *payload, answer any) (status int, err error) {
	body, err := json.Marshal(struct {
		Version      int           `json:"x402Version"`
		Payload      *payload      `json:"paymentPayload"`
		Requirements *Requirements `json:"paymentRequirements"`
	}{version, p, &p.Accepted})
	if err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.base.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	maps.Copy(req.Header, f.header)
	req.Header.Set("Content-Type", "application/json")
	resp, err := f.client.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return 0, withURL.Err // the URL may hold a secret
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswerSize)); err == nil {
		err = json.Unmarshal(body, answer)
	}
	if err != nil {
		return 0, fmt.Errorf("/%s answered %d: %w", path, resp.StatusCode, err)
	}
	return resp.StatusCode, nil
}
