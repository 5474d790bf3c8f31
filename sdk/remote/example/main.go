// Command sbx-plugin-http is an example of a backend over an API that only returns a
// command's output once it has ended:
//
//	POST /exec  {"command": "uname"}  →  {"stdout": "Linux\n", "stderr": "", "exit_code": 0}
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/remote"
)

func main() {
	remote.RunIfRequested()
	sdk.Serve(plugin{})
}

type plugin struct{}

func (plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    "http",
		Version: "0.1.0",
		Summary: "Folders on a machine behind an HTTP API, with no isolation",
		BackendSchema: sdk.Schema{
			{Name: "url", Type: sdk.TypeString, Required: true, Description: "The API's address"},
			{Name: "token", Type: sdk.TypeString, Required: true, Sensitive: true, Description: "The API's bearer token"},
		},
	}, nil
}

func (plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	var service api
	if err := req.Settings.Decode(&service); err != nil {
		return nil, err
	}
	return remote.Buffered(service.exec, remote.Options{MaxLine: 100_000, MaxOutput: 500_000}) // the API's limits
}

type api struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

func (a api) exec(ctx context.Context, command remote.Command) (string, error) {
	body, _ := json.Marshal(map[string]string{"command": command.Line}) // strings always encode
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(a.URL, "/")+"/exec", bytes.NewReader(body))
	if err != nil {
		return "", sdk.Errorf(sdk.CodeInvalid, "the setting url: %w", err)
	}
	req.Header.Set("Authorization", "Bearer "+a.Token)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		var result struct {
			Stdout string `json:"stdout"`
		}
		err = json.NewDecoder(resp.Body).Decode(&result)
		return result.Stdout, err
	case http.StatusUnauthorized, http.StatusForbidden:
		return "", sdk.Errorf(sdk.CodeDenied, "the API refuses the token")
	default:
		return "", fmt.Errorf("the API answers %s", resp.Status)
	}
}
