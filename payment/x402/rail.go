// Package x402 is the payment rail for x402 version 2, scheme "exact" on EVM
// chains. The payer signs an EIP-3009 authorization, and a facilitator verifies
// it and carries out the transfer.
package x402

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/crypto/sha3"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/caddyx429/caddy-x429/payment"
)

// Name is the name of the rail.
const Name = "x402"

// The protocol's headers, whose values are JSON in standard base64.
const (
	HeaderRequired  = "Payment-Required"
	HeaderSignature = "Payment-Signature"
	HeaderResponse  = "Payment-Response"
)

const (
	version        = 2
	defaultTimeout = 10 * time.Second

	// authorizationLife is how long payers are asked to keep an authorization valid.
	authorizationLife = 5 * time.Minute
)

// A Token is an ERC-20 contract that implements EIP-3009.
type Token struct {
	Address  string `json:"address"`
	Decimals int    `json:"decimals"`

	// Name and Version are the contract's EIP-712 domain. They default to the
	// price's asset and "1".
	Name    string `json:"name,omitempty"`
	Version string `json:"version,omitempty"`
}

// usdc holds USDC on Base and on Base Sepolia.
var usdc = map[string]Token{
	"eip155:8453":  {"0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", 6, "USD Coin", "2"},
	"eip155:84532": {"0x036CbD53842c5426634e7929541eC2318f3dCF7e", 6, "USDC", "2"},
}

// Config describes a Rail.
type Config struct {
	Facilitator string      // base URL
	Header      http.Header // sent to the facilitator
	Network     string      // as in CAIP-2: "eip155:8453"
	PayTo       string
	Token       *Token // nil for USDC

	// Timeout is how long a request waits for each call to the facilitator.
	// Zero means 10 seconds.
	Timeout time.Duration

	// Logger gets a line for each settlement.
	Logger *slog.Logger
}

// A Rail implements payment.Rail.
type Rail struct {
	config      Config
	facilitator facilitator
	settling    singleflight.Group // by payment
	outageLog   rate.Sometimes
}

var (
	networkSyntax = regexp.MustCompile(`^eip155:[1-9]\d{0,18}$`)
	addressSyntax = regexp.MustCompile(`^0x[0-9a-fA-F]{40}$`)
)

// New checks c. Its errors do not quote the facilitator's URL, which may hold a secret.
func New(c Config) (*Rail, error) {
	base, err := url.Parse(c.Facilitator)
	if err != nil || base.Scheme != "https" && base.Scheme != "http" || base.Host == "" {
		return nil, errors.New("the x402 rail needs the URL of a facilitator, like facilitator https://facilitator.example.com")
	}
	if !networkSyntax.MatchString(c.Network) {
		return nil, fmt.Errorf("invalid network %q: write an EVM chain in CAIP-2 form, like network eip155:8453 for Base", c.Network)
	}
	if err := checkAddress("pay_to", c.PayTo); err != nil {
		return nil, err
	}
	if t := c.Token; t != nil {
		if err := checkAddress("token", t.Address); err != nil {
			return nil, err
		}
		if t.Decimals < 0 || t.Decimals > 36 {
			return nil, errors.New("a token has from 0 to 36 decimals")
		}
	}
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	return &Rail{config: c, facilitator: newFacilitator(base, c.Header), outageLog: rate.Sometimes{Interval: 10 * time.Second}}, nil
}

// checkAddress also checks the checksum that EIP-55 puts into the case of the
// letters, since money sent to a mistyped address is gone.
func checkAddress(option, address string) error {
	if !addressSyntax.MatchString(address) || strings.Trim(address, "0x") == "" {
		return fmt.Errorf("%s needs an address: 0x and 40 hex digits, not all zero", option)
	}
	digits := address[2:]
	lower, upper := strings.ToLower(digits), strings.ToUpper(digits)
	if digits == lower || digits == upper {
		return nil
	}
	keccak := sha3.NewLegacyKeccak256()
	keccak.Write([]byte(lower))
	for i, nibble := range hex.EncodeToString(keccak.Sum(nil))[:len(digits)] {
		if nibble >= '8' && digits[i] != upper[i] || nibble < '8' && digits[i] != lower[i] {
			return fmt.Errorf("the checksum of %s %s is wrong, so it has a typing error", option, address)
		}
	}
	return nil
}

// Close closes idle connections. Settlements under way go on.
func (r *Rail) Close() { r.facilitator.client.CloseIdleConnections() }

// Name implements payment.Rail.
func (*Rail) Name() string { return Name }

// Header implements payment.Rail.
func (*Rail) Header() string { return HeaderSignature }

// CheckPrice implements payment.Rail.
func (r *Rail) CheckPrice(p payment.Price) error {
	_, err := r.requirements(p)
	return err
}

// Requirements is the protocol's PaymentRequirements: one way to pay.
type Requirements struct {
	Scheme            string `json:"scheme"`
	Network           string `json:"network"`
	Amount            string `json:"amount"` // in the token's smallest unit
	Asset             string `json:"asset"`  // the token's address
	PayTo             string `json:"payTo"`
	MaxTimeoutSeconds int    `json:"maxTimeoutSeconds"`
	Extra             struct {
		Name        string `json:"name"`
		Version     string `json:"version"`
		PaymentFlow string `json:"paymentFlow,omitempty"`
	} `json:"extra"`
}

// Required is the protocol's PaymentRequired.
type Required struct {
	Version  int            `json:"x402Version"`
	Resource Resource       `json:"resource"`
	Accepts  []Requirements `json:"accepts"`
}

// A Resource is what is paid for.
type Resource struct {
	URL         string `json:"url"`
	Description string `json:"description,omitempty"`
}

func (r *Rail) requirements(p payment.Price) (Requirements, error) {
	token, known := usdc[r.config.Network]
	if r.config.Token != nil {
		token = *r.config.Token
	} else if !known || p.Asset != "USDC" {
		return Requirements{}, fmt.Errorf("%s on %s is not known by name, as USDC on eip155:8453 and eip155:84532 is; add token <address> <decimals>", p.Asset, r.config.Network)
	}
	amount, exact := p.Amount.Atomic(token.Decimals)
	if !exact {
		return Requirements{}, fmt.Errorf("the price %s has more decimals than the %d of %s", p.Amount, token.Decimals, p.Asset)
	}
	req := Requirements{
		Scheme: "exact", Network: r.config.Network, Amount: amount, Asset: token.Address, PayTo: r.config.PayTo,
		MaxTimeoutSeconds: int(authorizationLife.Seconds()),
	}
	req.Extra.Name, req.Extra.Version = cmp.Or(token.Name, p.Asset), cmp.Or(token.Version, "1")
	req.Extra.PaymentFlow = "upfront" // the money moves before the request is served
	return req, nil
}

// Terms implements payment.Rail.
func (r *Rail) Terms(s payment.Sale) (json.RawMessage, http.Header) {
	requirements, _ := r.requirements(s.Price) // CheckPrice has passed
	terms, _ := json.Marshal(Required{version, resourceOf(s), []Requirements{requirements}})
	return terms, http.Header{HeaderRequired: {base64.StdEncoding.EncodeToString(terms)}}
}

func resourceOf(s payment.Sale) Resource {
	return Resource{s.URL, "An earlier turn at the rate limit: " + s.Class}
}

// Vet returns terms, the "x402" member of an upgrade, if they ask for exactly price
// in USDC, or in the given token if that is not nil. Otherwise it returns nil.
// The signature of an offer covers neither, so a payer must check one against the
// other. The terms come back written anew, so a wallet reads just what was checked.
func Vet(terms json.RawMessage, price payment.Price, token *Token) json.RawMessage {
	var required Required
	if json.Unmarshal(terms, &required) != nil || len(required.Accepts) != 1 {
		return nil
	}
	asked := required.Accepts[0]
	want, err := (&Rail{config: Config{Network: asked.Network, Token: token}}).requirements(price)
	if err != nil || asked.Scheme != want.Scheme || asked.Amount != want.Amount || !strings.EqualFold(asked.Asset, want.Asset) {
		return nil
	}
	vetted, _ := json.Marshal(required) // it was decoded just now
	return vetted
}
