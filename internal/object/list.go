package object

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PageSize is the number of objects that one list request asks for.
const PageSize = 250

// EachPage lists from the live server and hands each page to visit, until visit returns false.
// Under a slow visit, client-go's EachListItem holds twelve pages, and fails once etcd has compacted its snapshot.
func EachPage[L metav1.ListInterface](ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error),
	labelSelector string, visit func(L) bool,
) error {
	opts := metav1.ListOptions{LabelSelector: labelSelector, Limit: PageSize}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		page, err := list(ctx, opts)
		// A slow visit can outlast the first page's snapshot. The server then offers to go on from
		// the same name in a newer one, which still shows every object that exists throughout.
		var status *apierrors.StatusError
		if errors.As(err, &status) && apierrors.IsResourceExpired(err) && status.ErrStatus.Continue != "" {
			opts.Continue = status.ErrStatus.Continue
			page, err = list(ctx, opts)
		}
		if err != nil {
			return err
		}
		opts.Continue = page.GetContinue()
		if !visit(page) || opts.Continue == "" {
			return nil
		}
	}
}
