package tests

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

func startRedis(t *testing.T, args ...string) *rig.Redis {
	return rig.NewRedis(t.TempDir()).Start(t, args...)
}

// twoNodes starts two servers on the store at url, with one issuer.
func twoNodes(t *testing.T, url, limits string) [2]*server {
	config := site("x429 {\n issuer https://api.example.com\n ticket_ttl 1m\n" + limits + "\n}")
	start := func() *server {
		s := newServer(t).onRedis(url, "on_error deny", "timeout 2s").start(config)
		s.awaitLog("Redis is reachable")
		return s
	}
	return [2]*server{start(), start()}
}

const twoLimits = "limit hourly 40/1h {\n match path /hourly\n}\n limit quick 1/2s {\n match path /quick\n}"

// wantSharedExactly takes nodes with twoLimits.
func wantSharedExactly(t *testing.T, nodes [2]*server) {
	clients := [2]*client{nodes[0].client(0, clientKey(1)), nodes[1].client(0, clientKey(1))}
	if got := together(400, func(i int) *answer { return clients[i%2].get("/hourly") }); got[200] != 40 || got[429] != 360 {
		t.Errorf("400 requests at 40/1h: %v", got)
	}
	clients[0].get("/quick").served()
	ticket := clients[1].get("/quick").booked().due()
	if got := together(50, func(i int) *answer { return clients[i%2].get("/quick", ticket) }); got[200] != 1 || got[410] != 49 {
		t.Errorf("one ticket, 50 times: %v", got)
	}
}

func TestNodesShareExactly(t *testing.T) {
	t.Parallel()
	redis := startRedis(t)
	wantSharedExactly(t, twoNodes(t, redis.URL(), twoLimits))
}

func TestUnnamedLimitIsSharedAcrossListeners(t *testing.T) {
	t.Parallel()
	redis := startRedis(t)
	for _, want := range []string{"200", "200 429"} {
		s := newServer(t).onRedis(redis.URL(), "timeout 5s").start(site("x429 2/1h"))
		s.awaitLog("Redis is reachable")
		s.client(0).wantStatuses(want, "/")
	}
}

func TestEveryKeyExpiresAndNoneNamesAClient(t *testing.T) {
	t.Parallel()
	redis := startRedis(t)
	s := newServer(t).onRedis(redis.URL(), "prefix eu", "timeout 5s")
	config := site(selling("limit api 1/30s {\n by {header.Api-Key}\n}\n concurrency streams 9", "capacity 9/1h", "wait 0s", "skips api"))
	c := s.start(config).client(0, "Api-Key: sesame")
	s.stream("Done", "yes")
	c.open(t.Context())
	c.get("/", c.get("/").booked().paid()...).served()
	c.get("/", clientKey("sesame")).booked()

	keys := strings.Fields(redis.CLI("keys", "*"))
	for _, key := range keys {
		content := key + redis.CLI("get", key) + redis.CLI("hgetall", key) + redis.CLI("zrange", key, "0", "-1")
		if ttl, _ := strconv.Atoi(redis.CLI("pttl", key)); ttl == -1 || !strings.HasPrefix(key, "{eu}") || strings.Contains(content, "sesame") || strings.Contains(content, "127.0") {
			t.Errorf("%s lasts %d ms and holds %q", key, ttl, content)
		}
	}
	if len(keys) < 8 {
		t.Errorf("there are only the keys %v", keys)
	}

	s.write("new.pem", newKeyFile(t))
	s.global = strings.Replace(s.global, "shared {env.SHARED_KEY}", "new DIR/new.pem", 1)
	s.reload(config)
	s.get("/", "Api-Key: sesame").limited()
}

func TestRedisNeedsAKeyButNeedNotBeUp(t *testing.T) {
	t.Parallel()
	redis := rig.NewRedis(t.TempDir())
	s, config := newServer(t).onRedis("redis://:sesame@"+redis.Address), site("x429 1/1h")
	s.start(config).client(0).wantStatuses("200 429", "/")
	s.reload(config)
	s.client(0).wantStatuses("429", "/")

	redis.Start(t, "--requirepass", "sesame")
	s.awaitLog("Redis is reachable")
	s.client(0).wantStatuses("200 429", "/")

	s.global = "x429 {\n store redis {env.REDIS_URL}\n}"
	if failure := s.load(config); !strings.Contains(failure, "caddy x429 keygen") {
		t.Errorf("without a key: %q", failure)
	}
	s.global = "x429 {\n store redis redis://:sesame@bad:port\n}"
	if failure := s.load(config); !strings.Contains(failure, "URL is invalid") || strings.Contains(failure+s.Output(), "sesame") {
		t.Errorf("with a bad URL: %q", failure)
	}
}

func TestOutage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ how, onError, want string }{
		{"killed", "local", "200 429 429 429 429"},
		{"killed", "allow", "200 200 200 200 200"},
		{"paused", "deny", "503 503 503 503 503"},
	} {
		t.Run(c.how+" with on_error "+c.onError, func(t *testing.T) {
			t.Parallel()
			redis := startRedis(t)
			s := newServer(t).onRedis(redis.URL(), "on_error "+c.onError, "timeout 1s")
			s.start(site("x429 /hourly 1/1h\nx429 /quick 1/2s {\n ticket_ttl 1m\n}")).awaitLog("Redis is reachable")
			ann := s.client(0, clientKey(1))
			ann.get("/quick").served()
			ticket := ann.get("/quick").booked().due()

			if c.how == "killed" {
				redis.Stop(os.Kill)
			} else {
				redis.Signal(syscall.SIGSTOP)
			}
			ann.get("/quick", ticket).want(503, "unavailable").wantHeaders("Retry-After: 1")
			ann.wantStatuses(c.want, "/hourly")
			s.awaitLog("Redis is out of reach")
			ann.statuses(200, "/hourly") // at a second each, this would outlast the ticket

			// What a paused server gets to late, it does not do.
			want := "200 410"
			if c.how == "killed" {
				redis.Start(t)
				want = "410"
			} else {
				redis.Signal(syscall.SIGCONT)
			}
			until(t, "Redis is back", func() bool { return strings.Count(s.Output(), "Redis is reachable") == 2 })
			ann.wantStatuses(want, "/quick", ticket)
			ann.wantStatuses("200 429", "/hourly")
			if log := s.Output(); strings.Count(log, `"level":"error"`) != 1 {
				t.Errorf("the outage was not logged once: %s", log)
			}
		})
	}
}

func TestRedisRestartedFromAnOldSnapshotAdmitsNoReplay(t *testing.T) {
	t.Parallel()
	redis := startRedis(t)
	s := twoNodes(t, redis.URL(), twoLimits)[0]
	c := s.client(0, clientKey(1))
	c.get("/quick").served()
	ticket := c.get("/quick").booked().due()
	redis.CLI("save")
	c.get("/quick", ticket).served()

	redis.Stop(os.Kill)
	redis.Start(t)
	c.eventually(200, "/hourly")
	c.get("/quick", ticket).want(410, "ticket_spent")
}

func TestFloodDoesNotReachRedis(t *testing.T) {
	t.Parallel()
	redis := startRedis(t)
	c := newServer(t).onRedis(redis.URL(), "timeout 5s").start(site("x429 1/1h")).client(0)
	began := time.Now()
	c.statuses(2000, "/")
	calls, _ := strconv.Atoi(regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`).FindStringSubmatch(redis.CLI("info", "commandstats"))[1])
	if most := 20 + int(20*time.Since(began).Seconds()); calls > most {
		t.Errorf("2000 refusals made %d calls, want at most %d", calls, most)
	}
}

func TestSlotsOfADeadNodeFreeThemselves(t *testing.T) {
	t.Parallel()
	nodes := twoNodes(t, startRedis(t).URL(), "concurrency streams 1 {\n by {header.User}\n}")
	for i, s := range nodes {
		s.stream("Done", "yes")
		s.client(0, fmt.Sprint("User: ", i)).open(t.Context())
	}
	nodes[1].crash()
	nodes[0].get("/", "User: 1").limited()
	nodes[0].client(0, "User: 1").eventually(200, "/")
	nodes[0].get("/", "User: 0").limited() // an older lease, but renewed
}

func TestRedisOverTLS(t *testing.T) {
	t.Parallel()
	source := httptest.NewTLSServer(nil) // for its certificate, which is good for 127.0.0.1
	source.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	s, redis := newServer(t), rig.NewRedis(t.TempDir())
	cert := s.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})))
	redis.Start(t, "--port", "0", "--tls-port", redis.Port, "--tls-auth-clients", "no", "--tls-cert-file", cert,
		"--tls-key-file", s.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
		"--user", "x429", "on", ">sesame", "~*", "+@all", "--user", "default", "off")

	s.env = []string{"SSL_CERT_FILE=" + cert}
	s.onRedis("rediss://x429:sesame@"+redis.Address, "on_error deny", "timeout 5s").start(site("x429 1/1h")).awaitLog("Redis is reachable")
	s.client(0).wantStatuses("200 429", "/")
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	master := startRedis(t, "--repl-diskless-sync-delay", "0")
	replica, sentinel, s := startRedis(t, "--replicaof", "127.0.0.1", master.Port), rig.NewRedis(t.TempDir()), newServer(t)
	until(t, "the replica is in sync", func() bool { return strings.Contains(master.CLI("info", "replication"), "state=online") })
	config := s.write("sentinel.conf", fmt.Sprintf(
		"bind 127.0.0.1\nport %s\nsentinel monitor main 127.0.0.1 %s 1\nsentinel down-after-milliseconds main 3000\n", sentinel.Port, master.Port))
	process, err := rig.Start(exec.Command("redis-server", config, "--sentinel"), "+slave")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { process.Stop(os.Kill) })

	nodes := twoNodes(t, sentinel.URL()+"?master_set=main", twoLimits)
	wantSharedExactly(t, nodes)
	c := nodes[0].client(0, clientKey(1))
	c.get("/quick")
	ticket := c.get("/quick").booked().due()
	until(t, "the replica has the counts", func() bool { return replica.CLI("dbsize") == master.CLI("dbsize") })

	master.Stop(os.Kill)
	c.eventually(429, "/hourly")
	c.get("/quick", ticket).want(410, "ticket_spent")
	if role := replica.CLI("role"); !strings.HasPrefix(role, "master") {
		t.Errorf("the replica's role is %s", role)
	}
}

func TestThreeShardCluster(t *testing.T) {
	t.Parallel()
	create := []string{"--cluster", "create", "--cluster-yes"}
	var shards []*rig.Redis
	for range 3 {
		shard := startRedis(t, "--cluster-enabled", "yes")
		shards, create = append(shards, shard), append(create, shard.Address)
	}
	shards[0].CLI(create...)
	for _, shard := range shards {
		until(t, "the cluster is up", func() bool { return strings.Contains(shard.CLI("cluster", "info"), "cluster_state:ok") })
	}
	wantSharedExactly(t, twoNodes(t, shards[0].URL()+"?addr="+shards[1].Address, twoLimits))
}
