package sidecar

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// This file keeps the values of Secrets out of logs, Events and statuses.

// A quietClient reads a Secret without a logger, since client-go logs each response's body from -v=8.
type quietClient struct{ kubernetes.Interface }

type (
	quietCore    struct{ typedcorev1.CoreV1Interface }
	quietSecrets struct{ typedcorev1.SecretInterface }
)

func (c quietClient) CoreV1() typedcorev1.CoreV1Interface { return quietCore{c.Interface.CoreV1()} }

func (c quietCore) Secrets(namespace string) typedcorev1.SecretInterface {
	return quietSecrets{c.CoreV1Interface.Secrets(namespace)}
}

func (s quietSecrets) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Secret, error) {
	return s.SecretInterface.Get(logr.NewContext(ctx, logr.Discard()), name, options)
}

// strip takes a request's secrets out of the driver's error, which may quote a command line, and keeps its code.
// It leaves a short value such as "1" or "yes", which the text may contain by chance.
func strip(err error, secrets map[string]string) error {
	const shortest = 4
	longestFirst := func(a, b string) int { return len(b) - len(a) } // one may begin with another
	var forms []string
	for _, value := range secrets {
		if value := strings.TrimSpace(value); len(value) >= shortest {
			inGo := strconv.Quote(value)
			inJSON, _ := json.Marshal(value) // it takes any string
			forms = append(forms, value, inGo[1:len(inGo)-1], string(inJSON[1:len(inJSON)-1]))
		}
	}
	slices.SortFunc(forms, longestFirst)
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "***stripped***")
	}
	failure := status.Convert(err)
	return status.Error(failure.Code(), strings.NewReplacer(pairs...).Replace(failure.Message()))
}
