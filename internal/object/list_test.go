package object_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/object"
)

func TestEachPageOutlastsItsSnapshot(t *testing.T) {
	var asked []string
	pages := 0
	list := func(_ context.Context, opts metav1.ListOptions) (*metav1.List, error) {
		asked = append(asked, opts.Continue)
		if opts.Continue == "old" {
			expired := apierrors.NewResourceExpired("compacted")
			expired.ErrStatus.Continue = "new"
			return nil, expired
		}
		return &metav1.List{ListMeta: metav1.ListMeta{Continue: map[string]string{"": "old"}[opts.Continue]}}, nil
	}
	err := object.EachPage(t.Context(), list, "", func(*metav1.List) bool {
		pages++
		return true
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"", "old", "new"}, asked)
	assert.Equal(t, 2, pages)
}
