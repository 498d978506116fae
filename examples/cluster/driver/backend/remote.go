package backend

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type reply struct {
	Volumes map[string]Volume
	Code    codes.Code
	Message string
}

// ServeHTTP answers a [Remote].
func (a *Array) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call Call
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	volumes, err := a.Do(call)
	answer := reply{Volumes: volumes, Code: status.Code(err), Message: status.Convert(err).Message()}
	_ = json.NewEncoder(w).Encode(answer) // the caller may have disconnected
}

// Remote returns a function that makes calls to the array on a unix socket.
func Remote(socket string) func(context.Context, Call) (map[string]Volume, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32, DialContext: dial}}
	return func(ctx context.Context, call Call) (map[string]Volume, error) {
		call.Sent = cmp.Or(call.Sent, time.Now())
		call.Deadline, _ = ctx.Deadline()
		body, err := json.Marshal(call)
		if err != nil {
			return nil, err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/", bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		var answer reply
		response, err := client.Do(request)
		if err == nil {
			err = json.NewDecoder(response.Body).Decode(&answer)
			_ = response.Body.Close()
		}
		if err != nil { // the array may still be running the call
			return nil, status.Error(codes.Unavailable, err.Error())
		}
		return answer.Volumes, status.Error(answer.Code, answer.Message)
	}
}
