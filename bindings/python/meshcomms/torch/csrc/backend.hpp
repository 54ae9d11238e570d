// The collectives and messages of c10d::Backend.
#pragma once

#include "coalesced.hpp"
#include "group.hpp"
#include "sparse.hpp"
#include "window.hpp"

namespace meshcomms {

class Backend final : public Group {
    using Type = c10d::OpType;
    using Lists = std::vector<Tensors>;
    using Splits = std::vector<int64_t>;

public:
    using Group::Group;

    // It also waits for the collectives before it, whose outputs may still have to be copied.
    WorkPtr barrier(const c10d::BarrierOptions &options) override {
        return issue(describe(Type::BARRIER, "barrier", options), {}, [&](Operation &op) {
            for (auto &earlier : backlog())
                if (!earlier->has_final_outputs())
                    op.depend_on(std::move(earlier));
            calls::barrier(op);
        });
    }

    // Any barrier that times out names every rank that is missing, to every rank.
    void monitoredBarrier(const c10d::BarrierOptions &options, bool /*wait_all_ranks*/) override {
        c10d::BarrierOptions blocking = options;
        blocking.asyncOp = false;
        barrier(blocking);
    }

    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override {
        return issue(describe(Type::BROADCAST, "broadcast", options), tensors, [&](Operation &op) {
            calls::broadcast(op, calls::only(tensors), options.rootRank);
        });
    }

    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override {
        Call call = describe(Type::ALLREDUCE, "all_reduce", options);
        if (!tensors.empty() && tensors[0].is_sparse())
            call.profiler_name = "sparse_all_reduce";
        return issue(call, tensors, [&](Operation &op) {
            const at::Tensor &tensor = calls::only(tensors);
            (tensor.is_sparse() ? calls::sparse_all_reduce : calls::all_reduce)(op, tensor,
                                                                                options.reduceOp);
        });
    }

    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override {
        return allreduce(tensors, options);
    }

    WorkPtr allreduce_coalesced(Tensors &tensors,
                                const c10d::AllreduceCoalescedOptions &options) override {
        Call call =
            several(Type::ALLREDUCE_COALESCED, "all_reduce_coalesced", "all_reduce", options);
        return issue(call, tensors, [&](Operation &op) {
            calls::coalesce(op, tensors, tensors, [&](const Tensors &targets) {
                for (const at::Tensor &tensor : targets)
                    calls::all_reduce(op, tensor, options.reduceOp);
            });
        });
    }

    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override {
        return issue(describe(Type::REDUCE, "reduce", options), tensors, [&](Operation &op) {
            calls::reduce(op, calls::only(tensors), options.reduceOp, options.rootRank);
        });
    }

    WorkPtr allgather(Lists &outputs, Tensors &inputs,
                      const c10d::AllgatherOptions &options) override {
        return issue(describe(Type::ALLGATHER, "all_gather", options), inputs, [&](Operation &op) {
            calls::all_gather(op, calls::only(outputs), calls::only(inputs));
        });
    }

    // outputs[r][i] receives rank r's inputs[i].
    WorkPtr allgather_coalesced(Lists &outputs, Tensors &inputs,
                                const c10d::AllgatherOptions &options) override {
        Call call =
            several(Type::ALLGATHER_COALESCED, "all_gather_coalesced", "all_gather", options);
        return issue(call, inputs, [&](Operation &op) {
            Tensors all;
            for (const Tensors &of_rank : outputs) {
                require_pairs(of_rank, inputs);
                all.insert(all.end(), of_rank.begin(), of_rank.end());
            }
            calls::coalesce(op, all, inputs, [&](const Tensors &targets) {
                for (size_t i = 0; i < inputs.size(); i++) {
                    Tensors column;
                    for (size_t k = i; k < targets.size(); k += inputs.size())
                        column.push_back(targets[k]);
                    calls::all_gather(op, column, inputs[i]);
                }
            });
        });
    }

    WorkPtr gather(Lists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override {
        return issue(describe(Type::GATHER, "gather", options), inputs, [&](Operation &op) {
            calls::gather(op, outputs, calls::only(inputs), options.rootRank);
        });
    }

    WorkPtr scatter(Tensors &outputs, Lists &inputs, const c10d::ScatterOptions &options) override {
        return issue(describe(Type::SCATTER, "scatter", options), outputs, [&](Operation &op) {
            calls::scatter(op, calls::only(outputs), inputs, options.rootRank);
        });
    }

    WorkPtr reduce_scatter(Tensors &outputs, Lists &inputs,
                           const c10d::ReduceScatterOptions &options) override {
        Call call = describe(Type::REDUCE_SCATTER, "reduce_scatter", options);
        return issue(call, outputs, [&](Operation &op) {
            calls::reduce_scatter(op, calls::only(outputs), calls::only(inputs), options.reduceOp);
        });
    }

    WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                     const c10d::AllToAllOptions &options) override {
        return issue(describe(Type::ALLTOALL, "all_to_all", options), inputs,
                     [&](Operation &op) { calls::all_to_all(op, outputs, inputs); });
    }

    WorkPtr send(Tensors &tensors, int peer, int tag) override {
        if (joins_batch(MC_SEND, tensors, peer, tag))
            return nullptr;
        return issue({Type::SEND, "send"}, tensors,
                     [&](Operation &op) { calls::send(op, calls::only(tensors), peer, tag); });
    }

    WorkPtr recv(Tensors &tensors, int peer, int tag) override {
        if (joins_batch(MC_RECV, tensors, peer, tag))
            return nullptr;
        return issue({Type::RECV, "recv"}, tensors,
                     [&](Operation &op) { calls::recv(op, calls::only(tensors), peer, tag); });
    }

    WorkPtr recvAnysource(Tensors &tensors, int tag) override {
        const Call call{
            .type = Type::RECVANYSOURCE, .name = "recv", .profiler_name = "recvAnySource"};
        return issue(call, tensors, [&](Operation &op) {
            calls::recv(op, calls::only(tensors), std::nullopt, tag);
        });
    }

#ifdef C10D_BACKEND_HAS_WINDOW
    bool supportsWindow() const override {
        return true;
    }

    c10::intrusive_ptr<c10d::Window> new_window(const std::optional<at::Tensor> &tensor) override {
        auto window = c10::make_intrusive<Window>(c10::intrusive_ptr<Group>::reclaim_copy(this));
        if (tensor)
            window->tensor_register(*tensor, true);
        return window;
    }
#endif

    // ---- Calls that torch has renamed ----
    //
    // Each version has one or both names as virtual methods, so neither can be marked `override`.

    WorkPtr all_gather_single(at::Tensor &output, at::Tensor &input,
                              const c10d::AllgatherOptions &options) {
        return issue(describe(Type::_ALLGATHER_BASE, "all_gather", options), input,
                     [&](Operation &op) { calls::all_gather_single(op, output, input); });
    }

    WorkPtr all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                        const c10d::AllgatherOptions &options) {
        Call call = several(Type::COALESCED, "all_gather_coalesced", "all_gather", options);
        return issue(call, inputs, [&](Operation &op) {
            require_pairs(outputs, inputs);
            auto gather_all = [&](const Tensors &targets) {
                for (size_t i = 0; i < inputs.size(); i++)
                    calls::all_gather_single(op, targets[i], inputs[i]);
            };
            calls::coalesce(op, outputs, inputs, gather_all, getSize());
        });
    }

    WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                          const c10d::GatherOptions &options) {
        return issue(describe(Type::GATHER, "gather", options), input, [&](Operation &op) {
            calls::gather_single(op, output, input, options.rootRank);
        });
    }

    WorkPtr reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                  const c10d::ReduceScatterOptions &options) {
        Call call = describe(Type::_REDUCE_SCATTER_BASE, "reduce_scatter", options);
        return issue(call, input, [&](Operation &op) {
            calls::reduce_scatter_single(op, output, input, options.reduceOp);
        });
    }

    WorkPtr reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) {
        Call call = several(Type::COALESCED, "reduce_scatter_coalesced", "reduce_scatter", options);
        return issue(call, inputs, [&](Operation &op) {
            require_pairs(outputs, inputs);
            calls::coalesce(op, outputs, inputs, [&](const Tensors &targets) {
                for (size_t i = 0; i < inputs.size(); i++)
                    calls::reduce_scatter_single(op, targets[i], inputs[i], options.reduceOp);
            });
        });
    }

    WorkPtr all_to_all_single(at::Tensor &output, at::Tensor &input, Splits &output_splits,
                              Splits &input_splits, const c10d::AllToAllOptions &options) {
        Call call = describe(Type::ALLTOALL_BASE, "all_to_all", options);
        return issue(call, input, [&](Operation &op) {
            calls::all_to_all_single(op, output, input, output_splits, input_splits);
        });
    }

    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) {
        return all_gather_single(output, input, options);
    }

    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) {
        return all_gather_single_coalesced(outputs, inputs, options);
    }

    WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input,
                               const c10d::GatherOptions &options) {
        return gather_single(output, input, options);
    }

    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &options) {
        return reduce_scatter_single(output, input, options);
    }

    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) {
        return reduce_scatter_single_coalesced(outputs, inputs, options);
    }

    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, Splits &output_splits,
                          Splits &input_splits, const c10d::AllToAllOptions &options) {
        return all_to_all_single(output, input, output_splits, input_splits, options);
    }

private:
    template <typename CallOptions>
    static Call describe(Type type, const char *name, const CallOptions &options) {
        return {type, name, timeout_of_call(options.timeout), options.asyncOp};
    }

    template <typename CallOptions>
    static Call several(Type type, const char *name, const char *each, const CallOptions &options) {
        return {type, name, timeout_of_call(options.timeout), options.asyncOp, each, false};
    }

    static void require_pairs(const Tensors &outputs, const Tensors &inputs) {
        require(outputs.size() == inputs.size(), "there are ", outputs.size(), " outputs for ",
                inputs.size(), " inputs");
    }
};

inline BackendPtr make_backend(std::shared_ptr<Communicator> communicator, Milliseconds timeout,
                               const std::string &profiler_prefix) {
    auto backend = c10::make_intrusive<Backend>(std::move(communicator), timeout);
    backend->profiler_prefix = profiler_prefix;
    return backend;
}

} // namespace meshcomms
