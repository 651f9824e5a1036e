package limiter

import (
	"strings"
	"testing"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]string{
		"100/1m": "100/1m", "100/m": "100/1m", "100/min": "100/1m", "100/minute": "100/1m", "100/60s": "100/1m",
		"10/s": "10/1s", "2/hour": "2/1h", "5000/day": "5000/1d", "5/10s": "5/10s", "3/2weeks": "3/14d",
		"20/1h30m": "20/90m", "7/1.5h": "7/90m", "1/250ms": "1/250ms", "0/h": "0/1h", "9/Hour": "9/1h", "4 / min": "4/1m",
	} {
		if rate, err := ParseRate(text); err != nil || rate.String() != want {
			t.Errorf("ParseRate(%q) = %v, %v; want %s", text, rate, err, want)
		}
	}
}

func TestParseRateNamesTheCauseAndAValidForm(t *testing.T) {
	for text, cause := range map[string]string{
		"": "no window", "100": "no window", "100r/s": "count", "-1/s": "count", "1.5/s": "count", "1,000/s": "count",
		"9999999999999/s": "count", "100/": "unit", "100/60": "unit", "1/month": "unit", "1/1M": "unit", "1/-1s": "unit",
		"1/s/s": "unit", "1/0s": "from 1ms", "1/400d": "from 1ms", "1/" + strings.Repeat("9", 400) + "h": "from 1ms",
	} {
		_, err := ParseRate(text)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "100/1m") {
			t.Errorf("ParseRate(%q): got %v, want an error with %q", text, err, cause)
		}
	}
}

func FuzzParseRate(f *testing.F) {
	for _, text := range []string{"100/1m", "5000/day", "20/1h30.5m", "1/0.0015s", "1/M"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := ParseRate(text)
		if err != nil {
			return
		}
		again, err := ParseRate(rate.String())
		if err != nil || again != rate || rate.Count < 0 || rate.Count > MaxCount || rate.Window < MinWindow || rate.Window > MaxWindow {
			t.Errorf("%q is %v, and that is %v, %v", text, rate, again, err)
		}
	})
}
