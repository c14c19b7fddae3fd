#include "engine/weights/pickle.h"

#include <map>
#include <span>
#include <utility>

#include "common/status.h"
#include "engine/weights/byte_reader.h"

namespace baton {
namespace {

using Kind = PickleValue::Kind;

// A tensor takes about 35 opcodes, and the longest strings are their names.
constexpr int kMaxOpcodes = 1 << 21;
constexpr size_t kMaxStringBytes = 1024;
constexpr std::string_view kOrderedDict = "collections.OrderedDict";

// Protocols 2 to 5, under the names that Python's pickletools gives them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kBuild = 'b',
  kGlobal = 'c',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// Names the others that a file saved by PyTorch is likely to hold.
std::string NameOfRefused(uint8_t opcode) {
  constexpr std::pair<uint8_t, std::string_view> kNames[] = {
      {']', "EMPTY_LIST"}, {'G', "BINFLOAT"},       {'B', "BINBYTES"},
      {'i', "INST"},       {'C', "SHORT_BINBYTES"}, {'o', "OBJ"},
      {0x81, "NEWOBJ"},    {0x8f, "EMPTY_SET"},     {0x92, "NEWOBJ_EX"}};
  for (const auto& [code, name] : kNames) {
    if (code == opcode) return std::string(name);
  }
  return fmt::format("{:#04x}", opcode);
}

// After a failure, the rest of that opcode works on dummy values.
class Machine {
 public:
  Machine(std::string_view bytes, bool (*is_known)(std::string_view))
      : size_(bytes.size()), input_(bytes), is_known_(is_known) {}

  absl::StatusOr<Pickle> Run() && {
    for (int count = 0; count < kMaxOpcodes; ++count) {
      const size_t at = size_ - input_.rest().size();
      Step(static_cast<uint8_t>(input_.Unsigned(1)));
      if (input_.overran()) return DataLoss("it is cut short");
      if (!status_.ok()) return Annotate(status_, fmt::format("byte {}", at));
      if (pickle_.root != nullptr) return std::move(pickle_);
    }
    return ResourceExhausted("it has more than {} opcodes", kMaxOpcodes);
  }

 private:
  void Step(uint8_t opcode) {
    switch (opcode) {
      case kProto:
      case kFrame:
        input_.Take(opcode == kProto ? 1 : 8);
        return;
      case kStop:
        pickle_.root = &Pop();
        return Expect(stack_.empty() && marks_.empty(), "values are left over");
      case kMark:
        return marks_.push_back(stack_.size());

      case kBinPut:
      case kLongBinPut:
        return Remember(input_.Unsigned(opcode == kBinPut ? 1 : 4));
      case kMemoize:
        return Remember(memo_.size());
      case kBinGet:
      case kLongBinGet:
        return Recall(input_.Unsigned(opcode == kBinGet ? 1 : 4));

      case kNone:
        return Push({});
      case kNewTrue:
      case kNewFalse:
        return PushInteger(opcode == kNewTrue);
      case kBinInt1:
      case kBinInt2:
        return PushInteger(input_.Unsigned(opcode == kBinInt1 ? 1 : 2));
      case kBinInt:
      case kLong1:
        return PushSigned(opcode == kBinInt ? 4 : input_.Unsigned(1));
      case kShortBinUnicode:
      case kBinUnicode:
        return Push(
            {.kind = Kind::kString,
             .text = Text(input_.Unsigned(opcode == kBinUnicode ? 4 : 1))});

      case kEmptyTuple:
        return Push({.kind = Kind::kTuple});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Push(
            {.kind = Kind::kTuple, .items = PopLast(opcode - kTuple1 + 1)});
      case kTuple:
        return Push({.kind = Kind::kTuple, .items = PopToMark()});
      case kEmptyDict:
        return Push({.kind = Kind::kDict});
      case kSetItem:
        return SetItems(PopLast(2));
      case kSetItems:
        return SetItems(PopToMark());

      case kGlobal: {
        const std::string module = Line();
        return PushGlobal(module, Line());
      }
      case kStackGlobal: {
        const PickleValue& name = Pop();
        const PickleValue& module = Pop();
        Expect(name.kind == Kind::kString && module.kind == Kind::kString,
               "a global's name is not a string");
        return PushGlobal(module.text, name.text);
      }
      case kReduce:
        return Reduce();
      case kBuild:  // A state dict's one attribute holds modules' versions.
        Pop();
        return Expect(Top().kind == Kind::kDict,
                      "BUILD sets the state of something other than a dict");
      case kBinPersId:
        return Push({.kind = Kind::kPersistentId, .items = PopLast(1)});
      default:
        status_ = Unimplemented("opcode {} is no part of a state dict",
                                NameOfRefused(opcode));
    }
  }

  void Expect(bool condition, std::string_view otherwise) {
    if (!condition) status_.Update(DataLoss("{}", otherwise));
  }

  std::string Text(uint64_t size) {
    const std::string_view text = input_.Take(size);
    Expect(text.size() <= kMaxStringBytes, "a string is too long for a name");
    return std::string(text.substr(0, kMaxStringBytes));
  }

  std::string Line() {
    std::string line = Text(input_.rest().find('\n'));
    input_.Take(1);
    return line;
  }

  // What lies below the latest mark is out of reach.
  bool Holds(size_t count) {
    const size_t floor = marks_.empty() ? 0 : marks_.back();
    const bool holds = stack_.size() - floor >= count;
    Expect(holds, "an opcode lacks its operands");
    return holds;
  }

  PickleValue& Top() { return Holds(1) ? *stack_.back() : dummy_; }

  const PickleValue& Pop() { return Holds(1) ? *PopLast(1).front() : dummy_; }

  std::vector<const PickleValue*> PopLast(size_t count) {
    if (!Holds(count)) return {};
    const auto last = std::span(stack_).last(count);
    std::vector<const PickleValue*> values(last.begin(), last.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<const PickleValue*> PopToMark() {
    Expect(!marks_.empty(), "an opcode lacks its MARK");
    if (marks_.empty()) return {};
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return PopLast(count);
  }

  void Push(PickleValue value) {
    pickle_.values.push_back(std::make_unique<PickleValue>(std::move(value)));
    stack_.push_back(pickle_.values.back().get());
  }

  void PushInteger(uint64_t bits) {
    Push({.kind = Kind::kInteger, .integer = static_cast<int64_t>(bits)});
  }

  void PushSigned(uint64_t size) {
    if (size > 8) return Expect(false, "an integer has more than 64 bits");
    const uint64_t sign = size == 0 ? 0 : uint64_t{1} << (8 * size - 1);
    PushInteger((input_.Unsigned(size) ^ sign) - sign);
  }

  void PushGlobal(const std::string& module, const std::string& name) {
    const std::string global = module + "." + name;
    if (global != kOrderedDict && !is_known_(global)) {
      status_.Update(Unimplemented(
          "it refers to {}; only a plain dict of tensors is read", global));
    }
    Push({.kind = Kind::kGlobal, .text = global});
  }

  void Remember(uint64_t key) { memo_[key] = &Top(); }

  void Recall(uint64_t key) {
    const auto found = memo_.find(key);
    Expect(found != memo_.end(), "it recalls a value that it never stored");
    if (found != memo_.end()) stack_.push_back(found->second);
  }

  void SetItems(const std::vector<const PickleValue*>& items) {
    PickleValue& dict = Top();
    Expect(dict.kind == Kind::kDict && items.size() % 2 == 0,
           "it sets items that are not pairs, or not a dict's");
    dict.items.insert(dict.items.end(), items.begin(), items.end());
  }

  void Reduce() {
    const PickleValue& arguments = Pop();
    const PickleValue& callee = Pop();
    Expect(callee.kind == Kind::kGlobal && arguments.kind == Kind::kTuple,
           "REDUCE needs a global and a tuple");
    if (callee.text != kOrderedDict) {
      return Push({.kind = Kind::kCall, .items = {&callee, &arguments}});
    }
    Expect(arguments.items.empty(), "an OrderedDict is given arguments");
    Push({.kind = Kind::kDict});
  }

  const size_t size_;
  ByteReader input_;
  bool (*const is_known_)(std::string_view);
  Pickle pickle_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;  // The stack's size at each.
  std::map<uint64_t, PickleValue*> memo_;
  PickleValue dummy_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Pickle> ReadPickle(std::string_view bytes,
                                  bool (*is_known)(std::string_view global)) {
  return Machine(bytes, is_known).Run();
}

}  // namespace baton
