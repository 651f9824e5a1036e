package sdk

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/caddyx429/caddy-x429/client"
	"github.com/caddyx429/caddy-x429/internal/rig"
)

// throttled returns a client, and fails the test if it never had to wait.
func throttled(t *testing.T) *http.Client {
	var waits atomic.Int64
	t.Cleanup(func() {
		if waits.Load() == 0 {
			t.Error("the workload was never throttled")
		}
	})
	return &http.Client{Transport: &client.Transport{OnWait: func(client.Wait) { waits.Add(1) }}}
}

func inParallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { do(i) })
	}
	wg.Wait()
}

func TestOpenAISDK(t *testing.T) {
	t.Parallel()
	url, _ := serve(t, "x429 4/s", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var chat struct{ Messages []json.RawMessage }
		_ = json.NewDecoder(r.Body).Decode(&chat)
		reply(fmt.Sprintf(`{"choices": [{"message": %s}]}`, chat.Messages[0]))(w, r)
	}))
	ai := openai.NewClient(option.WithBaseURL(url), option.WithAPIKey("test"), option.WithMaxRetries(0), option.WithHTTPClient(throttled(t)))
	inParallel(16, func(i int) {
		prompt := fmt.Sprint("prompt ", i)
		echo, err := ai.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
			Model: "echo", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		})
		if err != nil || echo.Choices[0].Message.Content != prompt {
			t.Errorf("%s: %v, %v", prompt, echo, err)
		}
	})
}

func TestMCPSDK(t *testing.T) {
	t.Parallel()
	type number struct {
		N int `json:"n"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "doubler"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "double"}, func(_ context.Context, _ *mcp.CallToolRequest, in number) (*mcp.CallToolResult, number, error) {
		return nil, number{2 * in.N}, nil
	})
	url, _ := serve(t, "x429 4/s", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))

	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).
		Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: throttled(t)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	inParallel(12, func(i int) {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "double", Arguments: number{i}})
		if err != nil || fmt.Sprint(result.StructuredContent) != fmt.Sprintf("map[n:%d]", 2*i) {
			t.Errorf("doubling %d: %+v, %v", i, result, err)
		}
	})
}

func TestRetryableHTTPGetsInOnItsFirstRetry(t *testing.T) {
	t.Parallel()
	url, _ := serve(t, "x429 {\n limit all 3/s {\n by everyone\n }\n}", reply("{}"))
	inParallel(12, func(i int) {
		stock := retryablehttp.NewClient()
		stock.HTTPClient, stock.RetryMax, stock.Logger = rig.Client(i), 1, nil
		resp, err := stock.Get(url)
		if err != nil {
			t.Error(err)
			return
		}
		resp.Body.Close()
	})
}
