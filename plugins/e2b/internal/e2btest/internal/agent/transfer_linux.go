package agent

import (
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// signed says whether a request's URL has a signature that replaces the access token.
func (c Config) signed(r *http.Request) bool {
	query, operation := r.URL.Query(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	parts := []string{query.Get("path"), operation, query.Get("username"), c.AccessToken}
	if expiration := query.Get("signature_expiration"); expiration != "" {
		if seconds, err := strconv.ParseInt(expiration, 10, 64); err != nil || seconds < time.Now().Unix() {
			return false
		}
		parts = append(parts, expiration)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return r.URL.Path == "/files" && query.Get("signature") == "v1_"+base64.RawStdEncoding.EncodeToString(sum[:])
}

func (c Config) download(w http.ResponseWriter, r *http.Request) {
	a, err := c.account(r.URL.Query().Get("username"))
	if err != nil {
		refuse(w, http.StatusUnauthorized, "%v", err)
		return
	}
	path := a.resolve(r.URL.Query().Get("path"))
	file, err := os.Open(path)
	var info fs.FileInfo
	if err == nil {
		defer file.Close()
		info, err = file.Stat()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		refuse(w, http.StatusNotFound, "path '%s' does not exist", path)
	case err != nil:
		refuse(w, http.StatusInternalServerError, "%v", err)
	case info.IsDir():
		refuse(w, http.StatusBadRequest, "path '%s' is a directory", path)
	case strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") && r.Header.Get("Range") == "":
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Content-Type", "application/octet-stream")
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		if _, err := io.Copy(packed, file); err != nil || packed.Close() != nil {
			panic(http.ErrAbortHandler)
		}
	default:
		http.ServeContent(w, r, path, info.ModTime(), file)
	}
}

var errBadUpload = errors.New("invalid upload")

func (c Config) upload(w http.ResponseWriter, r *http.Request) {
	a, err := c.account(r.URL.Query().Get("username"))
	if err != nil {
		refuse(w, http.StatusUnauthorized, "%v", err)
		return
	}
	written := []uploaded{}
	err = c.eachFile(r, func(path string, content io.Reader) error {
		path = a.resolve(path)
		written = append(written, uploaded{Name: filepath.Base(path), Path: path, Type: "file"})
		return a.writeFile(path, content)
	})
	switch {
	case errors.Is(err, errBadUpload), errors.Is(err, syscall.EISDIR):
		refuse(w, http.StatusBadRequest, "%v", err)
	case errors.Is(err, syscall.ENOSPC):
		refuse(w, http.StatusInsufficientStorage, "%v", err)
	case err != nil:
		refuse(w, http.StatusInternalServerError, "%v", err)
	default:
		body, _ := json.Marshal(written)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write(body)
	}
}

func (c Config) eachFile(r *http.Request, write func(path string, content io.Reader) error) (err error) {
	path, body := r.URL.Query().Get("path"), io.Reader(r.Body)
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return fmt.Errorf("%w: %w", errBadUpload, err)
		}
	}
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind == "application/octet-stream" && !c.Version.Before(sinceOctetStream) {
		if path == "" {
			return fmt.Errorf("%w: a raw body needs the path parameter", errBadUpload)
		}
		return write(path, body)
	}
	if kind != "multipart/form-data" {
		return fmt.Errorf("%w: unsupported content type %q", errBadUpload, kind)
	}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped one means that the body was cut short
			return nil
		}
		if err == nil && part.FormName() == "file" {
			// Part.FileName would drop the folders.
			_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
			err = write(cmp.Or(path, disposition["filename"]), part)
		}
		if err != nil {
			return err
		}
	}
}

// writeFile truncates in place, so a file keeps its mode and a reader can see half of it.
func (a account) writeFile(path string, content io.Reader) error {
	if err := a.makeDirs(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = a.own(path); err == nil {
		_, err = io.Copy(file, content)
	}
	return errors.Join(err, file.Close())
}

// uploaded is one file in the reply to POST /files, which is a JSON array
// although it is labelled as plain text.
type uploaded struct {
	Name string `json:"name"`
	Path string `json:"path"`
	Type string `json:"type"`
}
