package payment

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// scale is the most decimals that an Amount has, and that most tokens do.
const scale = 18

var amountSyntax = regexp.MustCompile(`^(\d{1,18})(?:\.(\d{1,18}))?$`)

// An Amount is an exact decimal number that is not negative. The zero value is 0.
type Amount struct {
	units *big.Int // of 10^-scale; never changed
}

// ParseAmount reads a number such as "0.004".
func ParseAmount(s string) (Amount, error) {
	m := amountSyntax.FindStringSubmatch(s)
	if m == nil {
		return Amount{}, fmt.Errorf("invalid amount %.40q: write a decimal number like 0.004, with at most 18 digits on each side", s)
	}
	units, _ := new(big.Int).SetString(m[1]+m[2]+strings.Repeat("0", scale-len(m[2])), 10)
	return Amount{units}, nil
}

// MustAmount is ParseAmount for constants. It panics on an error.
func MustAmount(s string) Amount {
	a, err := ParseAmount(s)
	if err != nil {
		panic(err)
	}
	return a
}

func (a Amount) int() *big.Int {
	if a.units == nil {
		return new(big.Int)
	}
	return a.units
}

// IsZero reports whether a is 0.
func (a Amount) IsZero() bool { return a.int().Sign() == 0 }

// Cmp returns -1, 0 or 1 as a is less than, equal to or more than b.
func (a Amount) Cmp(b Amount) int { return a.int().Cmp(b.int()) }

// Add returns a+b.
func (a Amount) Add(b Amount) Amount { return Amount{new(big.Int).Add(a.int(), b.int())} }

// Sub returns a-b, or 0 if b is more.
func (a Amount) Sub(b Amount) Amount {
	if a.Cmp(b) < 0 {
		return Amount{}
	}
	return Amount{new(big.Int).Sub(a.int(), b.int())}
}

// Atomic returns a in the smallest units of a token with the given decimals, and
// whether that is a whole number.
func (a Amount) Atomic(decimals int) (units string, exact bool) {
	power := func(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
	whole, rest := new(big.Int).QuoRem(new(big.Int).Mul(a.int(), power(decimals)), power(scale), new(big.Int))
	return whole.String(), rest.Sign() == 0
}

// String returns a with no needless zeros.
func (a Amount) String() string {
	digits := fmt.Sprintf("%0*d", scale+1, a.int())
	point := len(digits) - scale
	return strings.TrimSuffix(digits[:point]+"."+strings.TrimRight(digits[point:], "0"), ".")
}

// MarshalText implements encoding.TextMarshaler.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAmount(string(text))
	return err
}
