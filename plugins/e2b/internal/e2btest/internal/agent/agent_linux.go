package agent

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/filesystem"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

// Config is what the real envd learns when its sandbox starts.
type Config struct {
	Version     Version
	AccessToken string
	Env         map[string]string
	Workdir     string
	// SharedUID says that uid 0 is the only one here.
	SharedUID bool
}

// New returns envd's routes.
func New(c Config) http.Handler {
	mux := http.NewServeMux()
	codec := connect.WithCodec(compactJSON{})
	mux.Handle(process.NewProcessHandler(&processService{Config: c, commands: map[uint32]*command{}}, codec))
	mux.Handle(filesystem.NewFilesystemHandler(filesystemService{Config: c}, codec))
	if c.Version.Before(sinceCloseStdin) {
		mux.Handle(process.ProcessCloseStdinProcedure, http.NotFoundHandler())
	}
	mux.HandleFunc("GET /files", c.download)
	mux.HandleFunc("POST /files", c.upload)
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("GET /envs", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(c.Env)
	})
	for _, pattern := range []string{"GET /metrics", "POST /files/compose"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusNotImplemented, "the stand-in has no %s", pattern)
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.AccessToken != "" && r.Header.Get(envd.HeaderAccessToken) != c.AccessToken && r.URL.Path != "/health" && !c.signed(r) {
			refuse(w, http.StatusUnauthorized, "the access token is missing or wrong")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// refuse answers outside Connect, where a code is a number.
func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"code": status, "message": fmt.Sprintf(format, args...)})
}

func rpcError(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// compactJSON leaves out the spaces that protojson adds in some builds.
type compactJSON struct{}

func (compactJSON) Name() string { return "json" }

func (compactJSON) Marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("encoding %T, which is not a protobuf message", value)
	}
	loose, err := protojson.Marshal(message)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, loose)
	return compact.Bytes(), err
}

func (compactJSON) Unmarshal(data []byte, into any) error {
	message, ok := into.(proto.Message)
	if !ok {
		return fmt.Errorf("decoding into %T, which is not a protobuf message", into)
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
}
