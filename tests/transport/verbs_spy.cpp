#include "verbs_spy.hpp"

#include "providers/verbs/library.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <random>

namespace {

const Spy *spy;
verbs_library real;
ibv_context_ops real_ops;
std::recursive_mutex lock;
std::vector<Call> recorded;
std::minstd_rand dice; // NOLINT(cert-msc32-c,cert-msc51-cpp): the same rolls each time
std::map<ibv_qp *, int> looks_until_event;
std::map<std::pair<void *, uint32_t>, uint64_t> last_reported;

std::pair<void *, uint32_t> name_of(ibv_qp *qp) {
    return {qp->context, qp->qp_num};
}

void record(const Call &call) {
    std::lock_guard guard(lock);
    recorded.push_back(call);
}

int post_send(ibv_qp *qp, ibv_send_wr *chain, ibv_send_wr **refused) {
    for (ibv_send_wr *op = chain; op; op = op->next) {
        size_t bytes = op->num_sge ? op->sg_list->length : 0;
        record({Call::Post, name_of(qp), op->send_flags, op->wr_id, op->opcode, bytes, !op->next});
        if (op->opcode == IBV_WR_RDMA_READ && bytes == spy->refused_read_bytes)
            op->wr.rdma.rkey = ~op->wr.rdma.rkey;
    }
    bool fails = false;
    if (unsigned odds = spy->fails_one_post_in; odds > 0 && chain->num_sge > 0) {
        std::lock_guard guard(lock);
        fails = dice() % odds == 0;
    }
    int error = real_ops.post_send(qp, chain, refused);
    ibv_qp_attr failed{};
    failed.qp_state = IBV_QPS_ERR;
    return fails ? real.modify_qp(qp, &failed, IBV_QP_STATE) : error;
}

// Gives the error to the oldest op, and reports the one that met it as flushed.
int poll_like_e810(ibv_cq *queue, ibv_wc *completions) {
    int count = real_ops.poll_cq(queue, 1, completions);
    if (count < 1 || completions->wr_id >> 63) // a receive
        return count;
    std::lock_guard guard(lock);
    uint64_t &last = last_reported[{queue->context, completions->qp_num}];
    uint64_t oldest = std::exchange(last, completions->wr_id) + 1;
    if (completions->status == IBV_WC_SUCCESS || completions->wr_id == oldest)
        return 1;
    completions[1] = completions[0];
    completions[1].status = IBV_WC_WR_FLUSH_ERR;
    completions[0].wr_id = oldest;
    return 2;
}

int poll_cq(ibv_cq *queue, int most, ibv_wc *completions) {
    int count = 0;
    if (!spy->blames_oldest)
        count = real_ops.poll_cq(queue, most, completions);
    for (int more = 1; spy->blames_oldest && more > 0 && count + 1 < most; count += more)
        more = std::max(poll_like_e810(queue, completions + count), 0);
    for (int i = 0; i < count; i++)
        record(
            {Call::Completion, {queue->context, completions[i].qp_num}, 0, completions[i].wr_id});
    return count;
}

ibv_context *open_device(ibv_device *device) {
    ibv_context *context = real.open_device(device);
    if (context) {
        real_ops = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}

int query_device(ibv_context *context, ibv_device_attr *limits) {
    int error = real.query_device(context, limits);
    limits->max_srq *= spy->has_shared_receives;
    limits->vendor_id = spy->is_hardware ? 0x2c9 : limits->vendor_id;
    return error;
}

int modify_qp(ibv_qp *qp, ibv_qp_attr *attributes, int mask) {
    ibv_gid_entry table[8];
    if (spy->refuses_own_gid && attributes->qp_state == IBV_QPS_RTR)
        for (ssize_t i = real.query_gid_table(qp->context, table, 8, 0, sizeof *table); i-- > 0;)
            if (memcmp(&table[i].gid, &attributes->ah_attr.grh.dgid, sizeof(ibv_gid)) == 0)
                return ENETUNREACH;
    std::lock_guard guard(lock);
    if (spy->raises_last_wqe && attributes->qp_state == IBV_QPS_ERR)
        looks_until_event[qp] = 2;
    int error = real.modify_qp(qp, attributes, mask);
    if (error == ETIMEDOUT)
        record({Call::ConnectTimeout});
    return error;
}

int get_async_event(ibv_context *context, ibv_async_event *event) {
    std::lock_guard guard(lock);
    for (auto &[qp, looks] : looks_until_event) {
        if (qp->context != context || --looks != 0)
            continue;
        event->event_type = IBV_EVENT_QP_LAST_WQE_REACHED;
        event->element.qp = qp;
        record({Call::LastWqe, name_of(qp)});
        return 0;
    }
    return real.get_async_event(context, event);
}

int destroy_qp(ibv_qp *qp) {
    std::lock_guard guard(lock);
    looks_until_event.erase(qp);
    last_reported.erase(name_of(qp));
    record({Call::Destroy, name_of(qp)});
    return real.destroy_qp(qp);
}

} // namespace

Spy::Spy() {
    rt_provider_check(RT_PROVIDER_VERBS); // fills the table
    spy = this;
    real = rt_ibv;
    recorded.clear();
    rt_ibv.open_device = open_device;
    rt_ibv.query_device = query_device;
    rt_ibv.modify_qp = modify_qp;
    rt_ibv.destroy_qp = destroy_qp;
    rt_ibv.get_async_event = get_async_event;
    rt_ibv.ack_async_event = [](ibv_async_event *event) {
        if (event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED || !spy->raises_last_wqe)
            real.ack_async_event(event);
    };
    rt_ibv.reg_mr_at = [](ibv_pd *domain, void *data, size_t bytes, uint64_t at, unsigned rights) {
        record({Call::Register, {}, rights});
        return real.reg_mr_at(domain, data, bytes, at, rights);
    };
    rt_ibv.create_srq = [](ibv_pd *domain, ibv_srq_init_attr *shape) {
        record({Call::CreateSharedReceives});
        return real.create_srq(domain, shape);
    };
    rt_ibv.create_ah = [](ibv_pd *domain, ibv_ah_attr *route) {
        ibv_ah *handle = real.create_ah(domain, route);
        if (!handle && errno == ETIMEDOUT) {
            record({Call::LookupTimeout});
            errno = ETIMEDOUT;
        }
        return handle;
    };
    rt_ibv.create_qp = [](ibv_pd *domain, ibv_qp_init_attr *shape) {
        ibv_qp *qp = real.create_qp(domain, shape);
        if (qp)
            record({Call::Create, name_of(qp)});
        return qp;
    };
}

Spy::~Spy() {
    rt_ibv = real;
}

std::vector<Call> Spy::calls() const {
    std::lock_guard guard(lock);
    return recorded;
}

size_t Spy::count(Call::Kind kind) const {
    std::lock_guard guard(lock);
    return std::count_if(recorded.begin(), recorded.end(),
                         [=](const Call &call) { return call.kind == kind; });
}
